apiVersion: batch/v1
kind: Job
metadata:
  name: migrate-{{ .Release.Revision }}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: migrate, image: db:1}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: warm-up
spec:
  parallelism: {{ if .Values.upgraded }}2{{ else }}1{{ end }}
  completions: 2
  template:
    spec:
      restartPolicy: OnFailure
      containers: [{name: warm-up, image: db:1}]
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: backup
spec:
  schedule: 0 {{ if .Values.upgraded }}4{{ else }}3{{ end }} 29 2 *
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          containers: [{name: backup, image: db:1}]
          volumes: [{name: backups, persistentVolumeClaim: {claimName: backups}}]
