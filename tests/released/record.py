"""`python -m tests.released.record COMMIT` records this checkout's interface as that release's."""

import sys
from pathlib import Path

import yaml

from tests.released import answers, declared, services


def record(release):
    with answers.workspace() as folder:
        recordings = {
            "flags": declared.flags(),
            "library": declared.library(),
            "chart": declared.chart(),
            "commands": {line: answers.run(line, folder) for line in answers.command_lines()},
            "program": answers.program(folder),
            "services": services.services(folder),
        }
    release.mkdir()  # A release is recorded once.
    for name, recording in recordings.items():
        text = yaml.dump(recording, Dumper=_Dumper, sort_keys=False, width=120)
        (release / f"{name}.yaml").write_text(text)


class _Dumper(yaml.SafeDumper):
    """Writes whatever is short on one line, and no aliases."""

    def ignore_aliases(self, data):
        return True

    def check_simple_key(self):
        return isinstance(self.event, yaml.ScalarEvent) and len(self.event.value) < 1000

    def represent_data(self, data):
        node = super().represent_data(data)
        if isinstance(node, yaml.CollectionNode):
            node.flow_style = len(repr(data)) < 200
        return node


if __name__ == "__main__":
    [name] = sys.argv[1:]
    record(Path(__file__).with_name(name))
