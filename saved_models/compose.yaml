# Serves the models of models.config on a CPU: docker compose -f saved_models/compose.yaml up
services:
  serving:
    image: tensorflow/serving:2.20.0
    command:
      - --model_config_file=/models/models.config
      - --model_config_file_poll_wait_seconds=30
      # While it retries a broken version, the server loads no newer one.
      - --max_num_load_retries=0
      # A request holds a thread until it is answered.
      - --grpc_max_threads=256
      - --rest_api_num_threads=256
    # For a CPU: oneDNN packs each matrix once, and threads share freed memory.
    environment:
      TF_ENABLE_ONEDNN_OPTS: "1"
      TF_ONEDNN_ASSUME_FROZEN_WEIGHTS: "1"
      MALLOC_ARENA_MAX: "2"
    # The server has no authentication, so only this machine may reach it.
    ports:
      - "127.0.0.1:8500:8500" # gRPC
      - "127.0.0.1:8501:8501" # REST
    volumes:
      - .:/models:ro
    restart: unless-stopped
