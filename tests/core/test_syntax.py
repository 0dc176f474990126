import gc
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from rldoctor.core.syntax import parse_module


def test_threads_can_parse_while_the_collector_runs_python_code():
    def parse_at_depth(depth):
        return parse_at_depth(depth - 1) if depth else parse_module("x = [f(1)]\n" * 500)

    def let_another_thread_run(*_):
        time.sleep(sys.getswitchinterval() / 10)

    gc.callbacks.append(let_another_thread_run)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert [len(tree.body) for tree in pool.map(parse_at_depth, range(8))] == [500] * 8
    finally:
        gc.callbacks.remove(let_another_thread_run)
