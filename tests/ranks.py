"""Run functions on real ranks, on loopback.

    def ids(path):                       # in a test module, or a closure
        return ids_of(st.DataLoader(st.read_csv(path)))

    first, second = on_ranks(2, ids, path)

The processes are forked from a server that has imported torch, and are kept between calls, so a
call costs little more than its own work. Each call gets a new process group and a new store.
"""

import atexit
import multiprocessing
import os
import socket
import sys
import time
import traceback
import warnings
from datetime import timedelta
from importlib import import_module
from itertools import zip_longest

import cloudpickle
import torch
import torch.distributed as dist

_PRELOADED = [
    "torch.distributed",
    "streamtext._api.loader",
    "streamtext._api.readers.choosing",
    "tests.ranks",
]
_LOOPBACK = "lo" if sys.platform == "linux" else "lo0"
_idle = []


class RankError(Exception):
    """A rank raised, died or did not finish. The message holds its traceback."""


def on_ranks(world, function, *args, timeout=120, check=True, backend="gloo", **options):
    """What `function(*args, **options)` returns on each of `world` ranks, in rank order.

    If a rank fails this raises `RankError`, or with `check=False` gives it as that rank's result.
    The function may start workers. What it does to globals stays for later calls, so undo that.
    With the `backend` "nccl", each rank has the GPU of its own number.
    """
    store = _store()
    job = cloudpickle.dumps((backend, function, args, options))
    ranks = [_idle.pop() if _idle else _Rank() for _ in range(world)]
    results, deadline = [], time.monotonic() + timeout
    try:
        for number, rank in enumerate(ranks):
            rank.connection.send((number, world, store.port, os.getcwd(), job))
        for number, rank in enumerate(ranks):
            results.append(rank.result(number, deadline))
    finally:
        for rank, result in zip_longest(ranks, results, fillvalue=RankError()):
            if isinstance(result, RankError):
                _stop([rank])
            else:
                _idle.append(rank)
    failures = [each for each in results if isinstance(each, RankError)]
    if failures and check:
        raise RankError("\n".join(map(str, failures)))
    return results


def _store(port=0):
    """Left to itself, torch would listen on every interface, whatever host it is given."""
    listener = socket.create_server(("127.0.0.1", port))
    options = {"is_master": True, "wait_for_workers": False, "multi_tenant": bool(port)}
    port = listener.getsockname()[1]
    options |= {"use_libuv": False} if torch.__version__ < "2.8" else {}  # it took no listener
    return dist.TCPStore("127.0.0.1", port, master_listen_fd=listener.detach(), **options)


def torchrun(nodes, folder, *command, imports=(), **environment):
    """Run a job with an agent and a worker for each node. Give the exit codes and all output.

    Each agent `imports` those modules, which saves time for workers that are forked from it.
    """
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = [f"--nnodes={nodes}", "--nproc-per-node=1", "--local-addr=127.0.0.1"]
    options += ["--master-addr=127.0.0.1", f"--master-port={port}", *map(str, command)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": _LOOPBACK} | environment
    log = folder / "torchrun.log"
    log.write_text("")
    agents = [
        _forkserver().Process(target=_agent, args=(n, port, options, log, environment, imports))
        for n in range(nodes)
    ]
    for agent in agents:
        agent.start()
    try:
        for agent in agents:
            agent.join()
    finally:
        for agent in agents:
            agent.terminate()  # it stops its worker
    return [agent.exitcode for agent in agents], log.read_text()


def _agent(node, port, options, log, environment, imports):
    from torch.distributed.run import main

    for name in imports:
        import_module(name)
    os.chdir(log.parent)
    os.environ.update(environment)
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    store = None if node else _store(port)  # the agent's own store joins this one
    main([f"--node-rank={node}", *options])
    del store


def _forkserver():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    return context


class _Rank:
    def __init__(self):
        context = _forkserver()
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs,))
        self.process.start()
        theirs.close()
        # Registered anew, so that it runs before multiprocessing's handler waits for the process.
        atexit.unregister(_stop)
        atexit.register(_stop, _idle)

    def result(self, number, deadline):
        if not self.connection.poll(max(deadline - time.monotonic(), 0)):
            return RankError(f"rank {number} did not finish")
        try:
            return cloudpickle.loads(self.connection.recv_bytes())
        except (EOFError, ConnectionError):
            return RankError(f"rank {number} died")


def _stop(ranks):
    for rank in ranks:
        rank.process.kill()
        rank.process.join()
        rank.connection.close()


def _serve(connection):
    multiprocessing.set_start_method(None, force=True)  # the platform's default, as in a script
    os.environ.setdefault("GLOO_SOCKET_IFNAME", _LOOPBACK)
    torch.set_num_threads(1)
    while True:
        try:
            rank, world, port, folder, job = connection.recv()
        except EOFError:
            return
        try:
            os.chdir(folder)
            result = cloudpickle.dumps(_run(rank, world, port, job))
        except BaseException:  # pytest's own failures are not Exceptions
            result = cloudpickle.dumps(RankError(f"rank {rank}: {traceback.format_exc()}"))
        connection.send_bytes(result)


def _run(rank, world, port, job):
    # The last call's group is kept until now, as its other ranks may still have been using it.
    if dist.is_initialized():
        dist.destroy_process_group()
    backend, function, args, options = cloudpickle.loads(job)
    if backend == "nccl":
        os.environ.update(
            NCCL_SOCKET_IFNAME=_LOOPBACK, NCCL_SOCKET_FAMILY="AF_INET", NCCL_IB_DISABLE="1"
        )
        torch.cuda.set_device(rank)
    patience = timedelta(seconds=60)
    store = dist.TCPStore("127.0.0.1", port, timeout=patience)
    dist.init_process_group(backend, store=store, rank=rank, world_size=world, timeout=patience)
    with warnings.catch_warnings():
        return function(*args, **options)
