import pytest

from tests.frameworks.slime_jobs import ENTRY

pytestmark = pytest.mark.slow
COMMAND = (
    "python main.py --hf-checkpoint ./model --actor-num-nodes 1 --prompt-data train.jsonl@[0:99] --input-key prompt "
    "--label-key answer --custom-rm-path reward.score"
)


@pytest.fixture
def job(project):
    project.command = COMMAND
    return project.write({"main.py": ENTRY.format(package="slime"), "reward.py": "async def score(args, sample): ..."})


@pytest.mark.parametrize(
    ("flags", "fix"),
    [
        ("--apply-chat-template --input-key input", "--input-key prompt"),
        ("--apply-chat-template --label-key answers", "--label-key answer"),
        ("", "--apply-chat-template"),
    ],
)
def test_its_data_is_judged_by_its_own_flags(job, flags, fix):
    assert job.check("data", "--apply-chat-template").said == "pass"
    verdict = job.check("data", f"--prompt-data train.jsonl {flags}")
    assert (verdict.said, verdict.finding.fix.endswith(fix)) == ("dataset-format", True)


def test_a_generate_function_may_take_messages(job):
    assert job.check("data", "--custom-generate-function-path agent.run").said == "pass"


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("async def score(args, sample, **more): ...", "pass"),
        ("async def score(sample): ...", "user-code"),
        ("async def scores(args, sample): ...", "user-code"),
    ],
)
def test_its_reward_takes_the_arguments_and_a_sample(job, source, said):
    job.write({"slime/__init__.py": "", "slime/utils/arguments.py": "def parse_args(): ..."})
    job.write({"slime/utils/data.py": "Sample(label=data[label_key])"})
    assert job.write({"reward.py": source}).check("code").said == said
