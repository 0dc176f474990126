import pytest
from hypothesis import given
from hypothesis import strategies as st

from rldoctor.core.text import one_line, plain, safe

SECRET = "s3cr3tvalue0123456789abcdef"


@pytest.mark.parametrize(
    "template",
    [
        "http://user:{}@proxy:3128",
        "https://{}@example.org/repo",
        "http_proxy is user:{}@proxy:3128",
        "HF_TOKEN={} python train.py",
        "export WANDB_API_KEY='{}'",
        "WANDB_API_KEY is {}",
        "AWS_SECRET_ACCESS_KEY={}",
        "vllm serve m --api-key {} --port 1",
        "--hub_token={}",
        "--use_wandb {}",
        "--logger.wandb.key {}",
        "['vllm', '--api-key', '{}']",
        "{{'api_key': ['{}']}}",
        '{{"env_vars": {{"HF_TOKEN": "{}"}}}}',
        "hub_token: {}",
        "Authorization: Bearer {}",
        "using hf_{}",
        "wandb login {}",
        "GET /x?token={}&y=1",
        "HF_TO\x1b[0mKEN={}",
    ],
)
def test_secrets_are_masked(template):
    assert SECRET not in safe(template.format(SECRET))
    assert safe(safe(template.format(SECRET))) == safe(template.format(SECRET))


@pytest.mark.parametrize(
    "text",
    [
        "max_num_batched_tokens=8192 max_tokens=16 --max-model-len 4096",
        "eos_token='</s>' pad_token=None hf_token=None ppo_max_token_len_per_gpu=3000",
        "export HF_TOKEN=$MY_TOKEN",
        "--data.input_key prompt data.prompt_key=question",
        "http://localhost:8000/v1 and git@example.org",
        "syntax error near unexpected token: fi",
        "hf_hub_download failed in task-0123456789abcdef0123",
    ],
)
def test_look_alikes_are_left_alone(text):
    assert safe(text) == text


def test_a_secret_at_the_cut_is_still_masked():
    assert "s3c" not in one_line("x" * 20 + f" http://me:{SECRET}@proxy", 40)


@given(st.text(st.characters() | st.sampled_from("\x1b[]0;m\x07\x9b\r\u202e")))
def test_no_terminal_control_survives(text):
    assert not set(plain(text)) & set("\x1b\x07\x9b\r\0\u202e")
