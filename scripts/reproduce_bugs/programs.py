"""For each bug, a function of its name that raises where the release has it. Runs in a job environment, on a CPU."""

import functools
import sys
from concurrent.futures import ThreadPoolExecutor


def grpo_trainer(reward, **settings):
    """On a tiny random model."""
    import torch
    from datasets import Dataset
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast, Qwen2Config, Qwen2ForCausalLM
    from trl import GRPOConfig, GRPOTrainer

    torch.manual_seed(0)
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate("abcdefgh")}, "a"))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="g", pad_token="h")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2}
    model = Qwen2ForCausalLM(Qwen2Config(vocab_size=8, num_hidden_layers=1, **sizes))
    small = {"per_device_train_batch_size": 4, "num_generations": 4, "max_completion_length": 4, "max_steps": 1}
    config = GRPOConfig("out", use_cpu=True, bf16=False, report_to="none", save_strategy="no", **small, **settings)
    prompts = Dataset.from_dict({"prompt": ["b"] * 16})
    return GRPOTrainer(model, reward, config, prompts, processing_class=tokenizer)


def count_of(word, completions, **columns):
    return [float(completion.count(word)) for completion in completions]


def trl_optional_packages_seem_installed():
    from trl import GRPOTrainer  # noqa: F401


def trl_partial_reward_has_no_name():
    grpo_trainer(functools.partial(count_of, "b")).train()


def trl_dapo_loss_scale():
    """With every advantage 1, the loss of an update is about -1, however many updates one generation feeds."""
    trainer = grpo_trainer(lambda completions, **_: [0.0] * len(completions), steps_per_generation=4, loss_type="dapo")
    score = trainer._generate_and_score_completions
    trainer._generate_and_score_completions = lambda inputs: {
        key: value + 1 if key == "advantages" else value for key, value in score(inputs).items()
    }
    loss = trainer.train().training_loss
    assert loss < -0.6, f"the loss is {loss:.2f}"


def verl_custom_reward_ignored():
    """The entry point's own code, up to where it would start Ray."""
    from hydra import compose, initialize_config_module
    from verl.trainer import main_ppo
    from verl.trainer.ppo.reward import get_custom_reward_fn

    def run_ppo(config, *arguments, **keywords):
        assert get_custom_reward_fn(config), "the reward function was not loaded"

    main_ppo.run_ppo, main_ppo.validate_config = run_ppo, lambda *arguments, **keywords: None
    with initialize_config_module("verl.trainer.config", version_base=None):
        overrides = [f"custom_reward_function.path={__file__}", "custom_reward_function.name=count_of"]
        main_ppo.main(compose("ppo_trainer", overrides))


def verl_kl_plus_not_implemented():
    import torch
    from verl.trainer.ppo.core_algos import kl_penalty

    kl_penalty(torch.zeros(1, 2), torch.zeros(1, 2), "k3+")


def verl_math_verify_scores_zero():
    """In a thread, as verl's reward loop calls it."""
    from verl.utils.reward_score import math_verify

    score = ThreadPoolExecutor().submit(math_verify.compute_score, r"It is \boxed{4}.", "4").result()
    assert score == 1, f"a right answer scores {score}"


def verl_reinforce_drops_earlier_turns():
    import torch
    from omegaconf import OmegaConf
    from verl.trainer.ppo.core_algos import compute_reinforce_plus_plus_outcome_advantage as estimate

    rewards, mask = torch.tensor([[0.0, 0.0, 1.0]]), torch.tensor([[1.0, 0.0, 1.0]])
    _, returns = estimate(rewards, mask, config=OmegaConf.create({"gamma": 1.0}))
    assert returns[0, 0] == 1, f"the first turn's return is {returns[0, 0]}"


def verl_vectorized_grpo_variance():
    import numpy
    import torch
    from verl.trainer.ppo import core_algos

    arguments = torch.tensor([[0.0], [1e-4]]), torch.ones(2, 1), numpy.array([0, 0])
    plain, _ = core_algos.compute_grpo_outcome_advantage(*arguments)
    vectorised, _ = core_algos.compute_grpo_vectorized_outcome_advantage(*arguments)
    assert torch.allclose(plain, vectorised, atol=0.01), f"{vectorised[1, 0]:.2f} in place of {plain[1, 0]:.2f}"


def verl_vision2seq_removed():
    import verl.utils.model  # noqa: F401


if __name__ == "__main__":
    globals()[sys.argv[1].replace("-", "_")]()
