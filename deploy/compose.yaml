# A node, its PostgreSQL database, and Orthanc with a web viewer. See docs/deployment.md.
# Both passwords come from the file .env beside this one, and have no default.

x-biasrecon: &biasrecon
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  restart: unless-stopped
  read_only: true
  tmpfs: ["/tmp", "/var/cache/biasrecon:uid=10001,mode=0700"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-dask: &dask
  <<: *biasrecon
  profiles: [dask]
  networks: [cluster]
  volumes: ["cluster-keys:/etc/biasrecon-cluster"]
  healthcheck: { disable: true }
  entrypoint: [sh, -ec]
  environment:
    TLS: >-
      --tls-ca-file /etc/biasrecon-cluster/cluster.pem
      --tls-cert /etc/biasrecon-cluster/cluster.pem
      --tls-key /etc/biasrecon-cluster/cluster.key

services:
  node:
    <<: *biasrecon
    networks: [default, cluster]
    depends_on:
      postgres: { condition: service_healthy }
      orthanc: { condition: service_started }
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in deploy/.env}
      TZ: ${TZ:-UTC}
    ports: ["${MRD_ADDRESS:-127.0.0.1}:9002:9002"]
    volumes:
      - ./compose.toml:/etc/biasrecon.toml:ro
      - ${RAW_EXPORT:-./raw-export}:/srv/raw-export:ro
      - node-data:/var/lib/biasrecon
      - cluster-keys:/etc/biasrecon-cluster:ro
    stop_grace_period: 60s

  postgres:
    image: postgres:15-bookworm # The node's pg_dump is version 15.
    restart: unless-stopped
    environment:
      POSTGRES_USER: biasrecon
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in deploy/.env}
    volumes: ["postgres-data:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, biasrecon]
      interval: 5s
      retries: 30

  orthanc:
    image: orthancteam/orthanc:26.4.2
    restart: unless-stopped
    environment:
      ORTHANC__AUTHENTICATION_ENABLED: "true"
      ORTHANC__REGISTERED_USERS: '{"viewer": "${ORTHANC_PASSWORD:?set ORTHANC_PASSWORD in deploy/.env}"}'
      ORTHANC__DICOM_MODALITIES: '{"biasrecon": ["BIASRECON", "node", 11112]}'
      DICOM_WEB_PLUGIN_ENABLED: "true"
      STONE_WEB_VIEWER_PLUGIN_ENABLED: "true"
    ports: ["127.0.0.1:8042:8042"]
    volumes: ["orthanc-data:/var/lib/orthanc/db"]

  # The scheduler makes the cluster's key at its first start. Only holders of it may connect.
  scheduler:
    <<: *dask
    command:
      - |
        cd /etc/biasrecon-cluster
        test -e cluster.pem || openssl req -x509 -nodes -newkey rsa:3072 -days 3650 \
          -subj /CN=biasrecon-cluster -keyout cluster.key -out cluster.pem
        exec dask scheduler --protocol tls $$TLS --no-dashboard --dashboard-address 127.0.0.1:0

  worker:
    <<: *dask
    depends_on: [scheduler]
    command:
      - exec dask worker tls://scheduler:8786 $$TLS --nthreads 1 --no-dashboard

networks:
  # compose.toml lets the first of these in.
  default:
    ipam:
      config: [{ subnet: 172.30.90.0/25 }]
  cluster:
    internal: true
    ipam:
      config: [{ subnet: 172.30.90.128/25 }]

volumes:
  node-data:
  postgres-data:
  orthanc-data:
  cluster-keys:
