from trl import GRPOConfig, GRPOTrainer, TrlParser


def skip(completions, **columns):
    reward = None
    return [reward for _ in completions]


(args,) = TrlParser((GRPOConfig,)).parse_args_and_config()
GRPOTrainer("org/model", args=args, reward_funcs=skip).train()
