import pytest

from numawise.formats.simulation.traces import Row, events_of, parse_trace
from numawise.model.errors import InputError
from numawise.model.event import PodDeleted

CLEAN = "name,cpu_milli,memory_mib,num_gpu,creation_time,deletion_time\na,1500,2048,1,5,\n"
ROW = Row("a", 1500, 2 << 30, 1, start=5)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        f"```csv\n{CLEAN}```\n".replace("5,", "\uff15,").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        f"sep=;\nPods f\xfcr Mai;;\n\n{CLEAN.replace(',', ' ; ')};;;\n".encode("cp1252"),
        CLEAN.replace("1500", '"1,500"').replace("2048", "2 048.0").encode(),
        (CLEAN + CLEAN.split("\n")[0] + "\nTotal,1500,2048,1,,\n").encode(),
        b"Pod;CPUs;Memory (GiB);GPUs;Start;End\na;1,5;2;1;5;N/A\n",
        b"pod,cpu,memory,gpu,start\na,1500m,2Gi,1,1970-01-01T01:00:05+01:00\n",
    ],
)
def test_every_csv_dialect_gives_the_same_row(data):
    assert parse_trace(data).pods == (ROW,)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2", "no header row found"),
        ("name,cpu,memory\na,1,1Gi", "call the column of names pod or node"),
        ("pod,cpu,gpu\na,1,1", "needs one of the columns memory_mib"),
        ("pod,cpu,cpus,memory\na,1,1,1Gi", "cpu and cpus say the same"),
        ("pod,cpu,memory,num_gups\na,1,1Gi,1", "did you mean num_gpu"),
        ("pod,cpu,memory\n", "no rows"),
        ("title\npod,cpu,memory\na,,1Gi", "line 3: cpu has no value"),
        ("pod,cpu,memory\na,-1,1Gi", "line 2: cpu: '-1' is not a number"),
        ("pod,cpu,memory\na,1,64", "add a unit, as in 64Gi"),
        ("pod,cpu,memory\na,1,5,1Gi", "line 2 has 4 cells"),
        ("pod,cpu,memory,gpu\na,1,1Gi,1\nb,1,1G", "line 3 has 3 cells"),
        ("pod;cpu_milli;memory\na;1.500;1Gi", "thousands or decimals"),
        ("pod,cpu,memory,start\na,1,1Gi,01/02/2024", "is not seconds, or a time such as"),
        ("pod,cpu,memory,start,end\na,1,1Gi,5,4", "end is before start"),
        ("node,cpu,memory\na,32000,1Gi", "past the limit of 8,192 CPUs"),
    ],
)
def test_a_bad_trace_is_refused_with_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_trace(text.encode())


def test_an_exit_precedes_the_arrivals_of_its_moment_but_not_its_own():
    rows = [Row("late", 1, 1, 0, start=5, end=5), Row("early", 1, 1, 0, start=0, end=5)]
    order = [
        f"-{e.full_name}" if isinstance(e, PodDeleted) else e.pod.name for e in events_of(rows)
    ]
    assert order == ["early", "-default/early", "late", "-default/late"]


def test_alibabas_trace_is_read_as_published(outside_data):
    machines, pods = (
        parse_trace(f.read_bytes()) for f in sorted(outside_data.glob("traces/*.csv"))
    )
    assert (len(machines.machines), sum(row.gpus for row in machines.machines)) == (1523, 6212)
    assert (len(pods.pods), sum(row.shares_gpu for row in pods.pods)) == (8152, 3078)
