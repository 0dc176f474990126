from peft import LoraConfig
from trl import GRPOConfig, GRPOTrainer, TrlParser

(args,) = TrlParser((GRPOConfig,)).parse_args_and_config()
GRPOTrainer("org/model", args=args, peft_config=LoraConfig(init_lora_weights="pissa")).train()
