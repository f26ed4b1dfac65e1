apiVersion: apps/v1
kind: Deployment
metadata:
  name: paraphrased
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    spec:
      # A Service named paraphrased would otherwise set PARAPHRASED_PORT to a URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The pause before the stop, the server's drain of 25 s, and its last replies.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: paraphrased}
      containers:
        - name: server
          image: paraphrased
          ports:
            - {name: http, containerPort: 8080}
          envFrom:
            - configMapRef: {name: paraphrased}
            # PARAPHRASED_API_KEY, and PARAPHRASED_LLM_API_KEY if the LLM needs one.
            - secretRef: {name: paraphrased}
          # The server listens while it downloads and loads, so liveness needs no long allowance.
          livenessProbe:
            httpGet: {path: /health, port: http}
            initialDelaySeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            # Lets every proxy learn that the pod is leaving before it refuses requests.
            preStop:
              sleep: {seconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /cache}
      volumes:
        - name: models
          emptyDir: {sizeLimit: 4Gi}
