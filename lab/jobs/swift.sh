#!/usr/bin/env bash
set -euo pipefail

swift rlhf \
  --rlhf_type grpo \
  --model ./chat-model \
  --model_type llama \
  --template default \
  --check_model false \
  --tuner_type full \
  --dataset prompts/train.jsonl \
  --external_plugins swift_rewards.py \
  --reward_funcs even_words \
  --use_cpu \
  --per_device_train_batch_size 8 \
  --num_generations 4 \
  --max_completion_length 12 \
  --learning_rate 3e-3 \
  --max_steps 4 \
  --logging_steps 1 \
  --save_strategy no \
  --dataloader_num_workers 0 \
  --report_to none \
  --output_dir out
