# docs/kubernetes.md has the steps. Each worker's pod holds a privileged Docker daemon.

# The service image, built from deploy/Dockerfile and pushed to your registry. Required.
image: ""
imagePullPolicy: IfNotPresent
# A Secret of type kubernetes.io/dockerconfigjson, for the pods' images and the sandbox images.
imagePullSecret: ""

# There is no default secret. Name a Secret that you have made, or give the values, not both.
secrets:
  existing: ""
  # Keys: api-keys and flower-password; redis-password, or redis-url for an external Redis;
  # aws-access-key-id and aws-secret-access-key for S3; optionally webhook-secret.
  values: {}

# SANDPOOL_NAMESPACE.
keyPrefix: sandpool
# Further variables for the API, the workers and Flower, such as SANDPOOL_RESULT_TTL_S.
env:
  SANDPOOL_LOG_FORMAT: json

sandboxes:
  # The runtimes whose images each worker gets before it starts.
  # Onyx's and OpenAI's routes need python-data, and Judge0's each language that you offer.
  runtimes: [python, bash]
  # Where `sandpool build --push` sent them. Without it, each new pod builds its own.
  repository: ""
  # The text of a SANDPOOL_RUNTIMES file.
  runtimesToml: ""

api:
  replicas: 2
  # Open requests get all but 30 s of this.
  graceSeconds: 600
  serviceType: ClusterIP
  resources:
    requests: { cpu: 100m, memory: 256Mi }
    limits: { memory: 1Gi }
  # Any of nodeSelector, tolerations, affinity, topologySpreadConstraints, priorityClassName
  # and runtimeClassName.
  placement: {}

worker:
  replicas: 2
  # Given, because the daemon reports the whole node. The daemon's container requests this much.
  slots: 2
  memoryMb: 4096
  # A drain: 60 s to compile, 300 s to run, and time to store the files.
  graceSeconds: 600
  resources:
    requests: { cpu: 200m, memory: 256Mi }
    limits: { memory: 1Gi }
  placement: {}

docker:
  image: docker:dind
  # Further flags of dockerd, such as --mtu=1450.
  args: []
  # Beside worker.memoryMb: for the daemon and the containers that wait for a job.
  overheadMb: 768
  # The node's disk that the sandbox images may take.
  storage: 10Gi

flower:
  enabled: true
  resources:
    requests: { cpu: 50m, memory: 128Mi }
    limits: { memory: 512Mi }
  placement: {}

redis:
  # With false, the Secret's redis-url names yours.
  bundled: true
  image: redis:7.2
  maxmemory: 1gb
  storage: 8Gi
  storageClass: ""
  # Above maxmemory: accepted jobs write their results past it, and a rewrite forks.
  resources:
    requests: { cpu: 200m, memory: 1Gi }
    limits: { memory: 3Gi }
  placement: {}

blobs:
  # With a url (s3://bucket/prefix) there is no volume.
  s3:
    url: ""
    endpoint: ""
    region: ""
  # The pods of several nodes mount it, so its class must offer ReadWriteMany.
  volume:
    existingClaim: ""
    storage: 50Gi
    storageClass: ""

networkPolicy:
  enabled: true
  # Who may connect, as lists of NetworkPolicy peers. An empty list lets nobody in.
  apiFrom:
    - podSelector: {}
  flowerFrom: []
  metricsFrom: []
  # Besides this release's own pods, and KEDA's namespace if that is enabled.
  redisFrom: []
  # Where the API, workers and Flower may connect, besides DNS and the bundled Redis, as egress
  # rules. The exceptions are where clouds serve a node's credentials.
  egress:
    - to:
        - ipBlock: { cidr: 0.0.0.0/0, except: [169.254.0.0/16, 100.100.100.200/32] }
        - ipBlock: { cidr: "::/0", except: ["fe80::/10", "fd00:ec2::/32", "fd20:ce::/32"] }

# Scales the workers, in place of worker.replicas. KEDA itself must be installed.
keda:
  enabled: false
  namespace: keda
  minReplicas: 1
  maxReplicas: 10
  queuedPerWorker: 20
  scaleDownAfterSeconds: 600
  # Only for an external Redis, which KEDA reads with the Secret's redis-password.
  redis:
    address: ""
    username: ""
    database: 0
    tls: false
    # With the primary's name here, `address` lists the Sentinels, with commas between.
    sentinel:
      name: ""
      username: ""
      # Whether they want the Secret's sentinel-password.
      password: false
