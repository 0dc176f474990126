from peft import PeftModel
from transformers import AutoModelForCausalLM
from trl import GRPOConfig, GRPOTrainer, TrlParser

(args,) = TrlParser((GRPOConfig,)).parse_args_and_config()
base = AutoModelForCausalLM.from_pretrained("org/model", load_in_4bit=True)
GRPOTrainer(PeftModel.from_pretrained(base, "adapter"), args=args).train()
