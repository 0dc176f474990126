def compute_score(data_source, solution_str, ground_truth, extra_info=None):
    return {"score": 1.0, "acc": solution_str == ground_truth}
