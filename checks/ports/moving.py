"""How to move a port, and whether a variable may safely do it."""

import os

from rldoctor.plugin import Context, Port, PortUse, Process, known, known_variables
from rldoctor.plugin.machine import PortState, free_port, has_peers, is_local, user_name


def master_is_local(context: Context, process: Process) -> bool | None:
    address = known(process.master_addr) or known(process.env.get("MASTER_ADDR"))
    return is_local(address, context.deadline.within(2, share=0.3)) if address else True


def _has_peers(context: Context, process: Process, port: Port) -> bool:
    if port.agreed_by_nodes or process.spans_nodes:
        return True
    if port.use is not PortUse.MASTER:
        return False
    return has_peers(known_variables(process.env)) or not master_is_local(context, process)


def move_port(
    context: Context, process: Process, port: Port, state: PortState, used: set[int]
) -> tuple[str, dict[str, str]]:
    free = free_port(used)
    used.add(free)
    lines, exports = [], {}
    peers = _has_peers(context, process, port)
    where = " on every node" if peers else ""
    if port.variable:
        lines += [f"Move it to a free port{where}:", f"  export {port.variable}={free}"]
        setting = process.env.get(port.variable)
        if not peers and not (setting and setting.origin.file):  # else the script would undo it
            exports = {port.variable: str(free)}
    if port.move and not (port.variable and port.variable in port.move):
        ignoring = "A launcher that ignores the variable needs its flag:"
        opening = ignoring if port.variable else f"Move it to a free port{where}:"
        lines += [opening, *(f"  {line}" for line in port.move.replace("{port}", str(free)).splitlines())]
    if port.use is PortUse.MASTER and not port.variable and "MASTER_PORT" in process.env:
        lines.append("This launcher ignores MASTER_PORT.")
    if port.use is PortUse.WEIGHT_GROUP:
        lines.append("The server's --port does not move it.")
    if not (port.move or port.variable):
        lines.append(
            "This release has no setting that moves it"
            + ("; a later one may." if port.use is PortUse.WEIGHT_GROUP else ".")
        )
    mine = [str(owner.pid) for owner in state.owners if owner.pid and owner.user == user_name(os.getuid())]
    if mine:
        lines.append(f"If the holder is left from an earlier run of yours, end it instead (kill {' '.join(mine)}).")
    return "\n".join(lines), exports
