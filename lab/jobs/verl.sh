#!/usr/bin/env bash
set -euo pipefail

python -m verl.trainer.main_ppo \
  algorithm.adv_estimator=grpo \
  data.train_files=chats.parquet \
  data.val_files=chats.parquet \
  data.train_batch_size=8 \
  data.max_prompt_length=32 \
  data.max_response_length=12 \
  data.filter_overlong_prompts=True \
  data.dataloader_num_workers=0 \
  reward.custom_reward_function.path=even_words.py \
  reward.num_workers=1 \
  actor_rollout_ref.model.path=./chat-model \
  actor_rollout_ref.model.use_remove_padding=False \
  +actor_rollout_ref.model.override_config.attn_implementation=sdpa \
  actor_rollout_ref.actor.optim.lr=3e-3 \
  actor_rollout_ref.actor.ppo_mini_batch_size=8 \
  actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=32 \
  actor_rollout_ref.rollout.name=vllm \
  actor_rollout_ref.rollout.n=4 \
  actor_rollout_ref.rollout.tensor_model_parallel_size=1 \
  actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu=32 \
  actor_rollout_ref.rollout.enforce_eager=True \
  actor_rollout_ref.rollout.max_num_seqs=32 \
  actor_rollout_ref.rollout.max_num_batched_tokens=512 \
  actor_rollout_ref.rollout.agent.num_workers=1 \
  actor_rollout_ref.rollout.checkpoint_engine.update_weights_bucket_megabytes=16 \
  +actor_rollout_ref.rollout.enable_sleep_mode=False \
  +actor_rollout_ref.rollout.engine_kwargs.vllm.kv_cache_memory_bytes=33554432 \
  transfer_queue.backend.SimpleStorage.num_data_storage_units=1 \
  ray_kwargs.ray_init.num_cpus=16 \
  +ray_kwargs.ray_init.num_gpus=1 \
  +ray_kwargs.ray_init.include_dashboard=False \
  +ray_kwargs.ray_init.object_store_memory=200000000 \
  trainer.device=cpu \
  trainer.n_gpus_per_node=1 \
  trainer.nnodes=1 \
  trainer.total_training_steps=4 \
  trainer.val_before_train=False \
  trainer.logger=console
