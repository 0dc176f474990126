from functools import partial

from trl import GRPOConfig, GRPOTrainer, TrlParser

(args,) = TrlParser((GRPOConfig,)).parse_args_and_config()
GRPOTrainer("org/model", args=args, reward_funcs=partial(print)).train()
