{{- define "fuseserve.name" -}}
{{- ternary .Release.Name (printf "%s-fuseserve" .Release.Name) (contains "fuseserve" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "fuseserve.labels" -}}
app.kubernetes.io/name: fuseserve
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "fuseserve.metadata" -}}
metadata:
  name: {{ include "fuseserve.name" . }}
  labels:
    {{- include "fuseserve.labels" . | nindent 4 }}
{{- end -}}
