CUDA_VISIBLE_DEVICES=0,1 trl vllm-serve --model ./absent --tensor_parallel_size 2 &
CUDA_VISIBLE_DEVICES=2 trl grpo --model_name_or_path ./absent --use_vllm --vllm_mode server
