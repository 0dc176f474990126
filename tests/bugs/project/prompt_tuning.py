from peft import PromptTuningConfig
from trl import GRPOConfig, GRPOTrainer, TrlParser

(args,) = TrlParser((GRPOConfig,)).parse_args_and_config()
GRPOTrainer("org/model", args=args, peft_config=PromptTuningConfig(num_virtual_tokens=8)).train()
