# A lab's shared stack. `make stack` writes .env and starts it: see docs/lab.md.
# Passwords travel in variables, and never in an address or a command, where logs and process lists would show them.
name: cry

x-project: &project
  build: {context: ., dockerfile: stack/Dockerfile}
  user: "10001:10001"
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-patience: &patience
  interval: 15s
  timeout: 10s
  retries: 4
  start_period: 120s

services:
  postgres:
    image: postgres:18.6
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make stack}
      MLFLOW_DB_PASSWORD: ${MLFLOW_DB_PASSWORD:?run make stack}
      OPTUNA_DB_PASSWORD: ${OPTUNA_DB_PASSWORD:?run make stack}
      PGPORT: "5432"
    volumes:
      - postgres:/var/lib/postgresql
      - ./stack/databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro,z
    ports: ["${CRY_BIND:-127.0.0.1}:${CRY_POSTGRES_PORT:-5432}:5432"]
    healthcheck:
      <<: *patience
      test: [CMD-SHELL, 'PGPASSWORD="$$OPTUNA_DB_PASSWORD" psql -h postgres -U optuna -d optuna -c "select 1"']

  mlflow:
    <<: *project
    command:
      - mlflow
      - server
      - --app-name=basic-auth
      - --backend-store-uri=postgresql+psycopg:///mlflow
      - --artifacts-destination=${CRY_ARTIFACTS:-/srv/artifacts}
      - --host=0.0.0.0
      - --port=5000
      - --workers=${CRY_SERVER_PROCESSES:-2}
      - --allowed-hosts=mlflow:*,localhost:*,127.0.0.1:*,${CRY_HOST:-localhost},${CRY_HOST:-localhost}:*
      - --cors-allowed-origins=${CRY_ORIGIN:-http://${CRY_HOST:-localhost}:${CRY_MLFLOW_PORT:-5000}}
    environment:
      PGHOST: postgres
      PGPORT: "5432"
      PGUSER: mlflow
      PGPASSWORD: ${MLFLOW_DB_PASSWORD:?run make stack}
      MLFLOW_AUTH_CONFIG_PATH: /app/stack/auth.ini
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_ADMIN_PASSWORD:?run make stack}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET_KEY:?run make stack}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      MLFLOW_DISABLE_TELEMETRY: "true"
      # For CRY_ARTIFACTS=s3://... These are passed on only if they are set.
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_DEFAULT_REGION:
      MLFLOW_S3_ENDPOINT_URL:
    volumes: ["artifacts:/srv/artifacts"]
    ports: ["${CRY_BIND:-127.0.0.1}:${CRY_MLFLOW_PORT:-5000}:5000"]
    depends_on: {postgres: {condition: service_healthy}}
    healthcheck:
      <<: *patience
      test: [CMD, python, /app/stack/check_mlflow.py, "http://mlflow:5000"]

  dashboard:
    <<: *project
    # The dashboard doesn't create Optuna's tables, and listing the studies does.
    command:
      - sh
      - -c
      - optuna studies && exec optuna-dashboard "$$OPTUNA_STORAGE" --host=0.0.0.0 --port=8080
    environment:
      OPTUNA_STORAGE: postgresql+psycopg:///optuna
      PGHOST: postgres
      PGPORT: "5432"
      PGUSER: optuna
      PGPASSWORD: ${OPTUNA_DB_PASSWORD:?run make stack}
    # It has no login and can delete studies, so CRY_BIND doesn't open it.
    ports: ["${CRY_DASHBOARD_BIND:-127.0.0.1}:${CRY_DASHBOARD_PORT:-8080}:8080"]
    depends_on: {postgres: {condition: service_healthy}}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import requests; requests.get('http://dashboard:8080/api/studies', timeout=8).json()['study_summaries']"]

  app:
    <<: *project
    command: [cry, app, "${CRY_APP_MODEL:-models:/cry-classifier@champion}", --follow, --host=0.0.0.0, --port=8000]
    environment:
      CRY_APP_PASSWORD: ${CRY_APP_PASSWORD:?run make stack}
      MLFLOW_TRACKING_URI: http://mlflow:5000
      MLFLOW_TRACKING_USERNAME: admin
      MLFLOW_TRACKING_PASSWORD: ${MLFLOW_ADMIN_PASSWORD:?run make stack}
      HF_HOME: /srv/cry/huggingface
    volumes: ["cry:/srv/cry"]
    # Uploads are held here while they are answered, and so reach no disk.
    tmpfs: [/tmp]
    ports: ["${CRY_BIND:-127.0.0.1}:${CRY_APP_PORT:-8000}:8000"]
    depends_on: {mlflow: {condition: service_healthy}}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import os, requests; requests.get('http://app:8000/about', auth=('cry', os.environ['CRY_APP_PASSWORD']), timeout=8).raise_for_status()"]

  worker:
    <<: *project
    command: cry sweep ${CRY_SWEEP:-tabnet --data /data} --jobs 1
    scale: 0
    restart: on-failure:3
    environment:
      MLFLOW_TRACKING_URI: http://mlflow:5000
      MLFLOW_TRACKING_USERNAME: admin
      MLFLOW_TRACKING_PASSWORD: ${MLFLOW_ADMIN_PASSWORD:?run make stack}
      CRY_OPTUNA_STORAGE: postgresql+psycopg://optuna@postgres:5432/optuna
      PGPASSWORD: ${OPTUNA_DB_PASSWORD:?run make stack}
      CRY_HOME: /srv/cry
      HF_HOME: /srv/cry/huggingface
    volumes:
      - cry:/srv/cry
      # In the short form, a folder's bare name would be taken for a volume's.
      - {type: bind, source: "${CRY_DATA:-./data}", target: /data, read_only: true, bind: {create_host_path: true}}
    depends_on:
      mlflow: {condition: service_healthy}
      dashboard: {condition: service_healthy}

volumes:
  postgres:
  artifacts:
  cry:
