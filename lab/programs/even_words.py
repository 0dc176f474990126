"""A reward for verl that differs within a group, so that every step changes the weights."""


def compute_score(data_source: str, solution_str: str, ground_truth: str, extra_info: object = None) -> float:
    words = solution_str.split()
    return sum(word[-1] in "02468" for word in words) / max(len(words), 1)
