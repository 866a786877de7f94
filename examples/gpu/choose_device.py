"""The GPU if there is one, and otherwise the simulator."""

from fusile import Accelerator, Simulator, accelerator_count


def choose_device() -> Accelerator | Simulator:
    if accelerator_count():
        return Accelerator()
    print("There is no GPU here, so this runs on the simulator.")
    return Simulator()
