import rldoctor

with open("job.sh", "a") as script:
    script.write("trl vllm-serve --model a/b --made_up 1\n")
report = rldoctor.check(level="static", only=["config"])
finding = next(one for one in report.findings if one.cause == "config-key")
assert isinstance(report, rldoctor.CheckReport) and finding.severity is rldoctor.Severity.FAIL
print(report.exit_code, report.checks[0].status, finding.cause, finding.evidence[0].file)

root = rldoctor.explain("job.log").root_cause
print(root.cause, root.evidence[0].line)
try:
    rldoctor.explain("absent.log")
except rldoctor.InputError:
    print("refused")
