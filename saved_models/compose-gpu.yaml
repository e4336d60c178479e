# For exports with --target gpu: docker compose -f saved_models/compose-gpu.yaml up
services:
  serving:
    image: tensorflow/serving:2.20.0-gpu
    command:
      - --model_config_file=/models/models.config
      - --model_config_file_poll_wait_seconds=30
      # While it retries a broken version, the server loads no newer one.
      - --max_num_load_retries=0
      # The exports use XLA, which a server forbids by default.
      - --xla_cpu_compilation_enabled=true
      - --xla_gpu_compilation_enabled=true
      # Dynamic batching: concurrent requests share a pass through the model.
      - --enable_batching
      - --batching_parameters_file=/models/batching.config
      # A request holds a thread until it is answered.
      - --grpc_max_threads=256
      - --rest_api_num_threads=256
    # No TF32, so float32 stays exact. XLA's Triton matmuls would ignore that, and compile slowly.
    environment:
      NVIDIA_TF32_OVERRIDE: "0"
      XLA_FLAGS: --xla_gpu_enable_triton_gemm=false
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }
    # The server has no authentication, so only this machine may reach it.
    ports:
      - "127.0.0.1:8500:8500" # gRPC
      - "127.0.0.1:8501:8501" # REST
    volumes:
      - .:/models:ro
    restart: unless-stopped
