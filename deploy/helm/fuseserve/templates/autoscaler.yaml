{{- if .Values.autoscaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
{{ include "fuseserve.metadata" . }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "fuseserve.name" . }}
  minReplicas: {{ int .Values.autoscaling.minReplicas }}
  maxReplicas: {{ int .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: {name: fuseserve_mean_queue_us}
        target:
          type: AverageValue
          averageValue: {{ int .Values.autoscaling.targetQueueMicroseconds | quote }}
  behavior:
    # Queue time soars under overload, and in proportion it would ask for every replica at once.
    scaleUp:
      policies:
        - {type: Percent, value: 100, periodSeconds: 60}
{{- end }}
