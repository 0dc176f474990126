import shlex

import pytest

from rldoctor.core.masking import mask_value
from rldoctor.core.text import one_line, safe
from tests.rigs.doctor import rldoctor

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
        "GET https://judge.example/v1/models?key={} failed",
        "Command '['wandb', 'login', '--relogin', '{}']' returned non-zero exit status 1.",
        'wandb.login(key="{}", relogin=True)',
        "login('{}')",
        'os.environ["JUDGE_KEY"] = "{}"',
        "os.environ.setdefault('HF_TOKEN', '{}')",
        'api_key: str = "{}"',
        "export WANDB_API_KEY=${{WANDB_API_KEY:-{}}}",
        'HF_TOKEN="${{1:-{}}}"',
        ': "${{HF_TOKEN:={}}}"',
        "AZURE_OPENAI_KEY={}",
        "OPENAI_API_KEY_2={}",
        "ENV HF_TOKEN {}",
        '"SecretAccessKey": "{}",',
        "token: {}",
        "+reward_model.judge.key={}",
        "++ray_init.runtime_env.env_vars.WANDB_KEY={}",
        "trainer.wandb_key is {}",
        '{{\\"WANDB_API_KEY\\": \\"{}\\"}}',
        "- name: HF_TOKEN\n  value: {}",
        "x-api-key: {}",
        "password='two words {}'",
        "curl -s -u me:{} https://example.org",
        "https_proxy=http://me@corp.example:{}@proxy:3128",
        "http://me:a@{}/b@proxy:3128",
        "http_proxy=http://me:12/{}@proxy:3128",
        "Cookie eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{}",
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
        "max_token=512 chi2_token:-4.643201828e-05 first_token=151644 timing_per_token_ms/gen:0.12",
        "PROMPT_KEY=question INPUT_KEY=context_messages PWD=/home/me reward_key=acc",
        "Missing key: model.layers.10.self_attn.q_proj.weight; full_key: actor_rollout_ref.actor.fsdp2",
        "WANDB_API_KEY: unbound variable, and HF_TOKEN is not set",
        "for name in ['HF_TOKEN', 'WANDB_API_KEY']: sorted(rows, key=len)",
        "api_key=os.environ['API_KEY'], token=get_token(), password=args.password",
        "export HF_TOKEN=${HF_TOKEN:?set it first} GOOGLE_APPLICATION_CREDENTIALS=/etc/gcp/key.json",
        "http://localhost:8000/runs/a@b docker://verl:v0.5@sha256:0a1b2c",
        "pip install git+https://github.com/org/repo.git@v1",
        "wandb login --relogin; ssh login-node-0123456789",
        "hf_hub_download failed in task-0123456789abcdef0123",
    ],
)
def test_look_alikes_are_left_alone(text):
    assert safe(text) == text


def test_a_secret_at_the_cut_is_still_masked():
    assert "s3c" not in one_line("x" * 20 + f" http://me:{SECRET}@proxy", 40)


@pytest.mark.parametrize("text", ["password: hunter", "--api-key hunter", "DB_PASS=hunter2", "hub_token: hunter"])
def test_a_weak_secret_is_masked_where_its_name_leaves_no_doubt(text):
    assert "hunter" not in safe(text)


def test_the_secrets_of_this_environment_are_masked_wherever_they_stand(setenv):
    setenv(JUDGE_KEY=SECRET, https_proxy="http://me:p@ss/w0rd@proxy:3128", API_KEY="EMPTY", PROMPT_KEY="question_text")
    assert safe(f"401 for {SECRET} and p@ss/w0rd: EMPTY question_text") == "401 for *** and ***: EMPTY question_text"


def test_a_value_apart_from_its_name():
    assert [mask_value(name, "abc") for name in ("HF_TOKEN", "NCCL_DEBUG")] == ["***", "abc"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        *(
            f"check --only proxy,config --script job.sh --format {form}"
            for form in ("text", "json", "junit", "markdown")
        ),
        "fix --only proxy,config --script job.sh",
        *(f"explain job.log --format {form}" for form in ("text", "json", "markdown")),
        "run --only proxy --script job.sh -- sh -c 'exec >job.log; echo ValueError: $JUDGE_KEY; exit 1'",
    ],
)
def test_no_command_shows_a_secret(arguments, tmp_path):
    (tmp_path / "job.sh").write_text(
        "export http_proxy='http://me:pw0/rd@pw1@127.0.0.1:9'\n"
        "python -m verl.trainer.main_ppo trainer.wandb_key=pw2 data.train_files=$JUDGE_KEY\n"
        "trl grpo --use_vllm --vllm_mode server\n"
    )
    (tmp_path / "job.log").write_text(f"Traceback (most recent call last):\nValueError: {SECRET} refused, token=pw3\n")
    run = rldoctor(*shlex.split(arguments), cwd=tmp_path, env={"JUDGE_KEY": SECRET})
    shown = (run.out + run.err).replace("\\*", "*")
    assert ("export no_proxy=" if arguments.startswith("fix") else "***") in shown  # `fix` prints no evidence
    assert [secret for secret in (SECRET, "pw0", "pw1", "pw2", "pw3") if secret in shown] == []
