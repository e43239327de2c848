apiVersion: v1
kind: Service
{{ include "fuseserve.metadata" . }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "fuseserve.labels" . | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
