from trl import GRPOConfig, GRPOTrainer, ModelConfig, TrlParser

args, model = TrlParser((GRPOConfig, ModelConfig)).parse_args_and_config()
GRPOTrainer(model=model.model_name_or_path, args=args).train()
