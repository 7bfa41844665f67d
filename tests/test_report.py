import json
import os
import re
import shutil
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import CHROMIUM_FLAGS

from lrn_ray.report import write_report
from lrn_ray.run_folder import RunFolder

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("finished run")]
MARKUP = "</script><img src=x onerror=document.title='run'>"


@pytest.fixture(scope="module")
def report(finished_run, tmp_path_factory):
    """The report of a run that has markup in a text and in its commonest label."""
    run = RunFolder(shutil.copytree(finished_run[0], tmp_path_factory.mktemp("report") / "run"))
    (shard,) = run.shards("dev")
    table = pq.read_table(shard)
    rows = [
        {**row, "labels": [label.replace("person", MARKUP) for label in row["labels"]]} for row in table.to_pylist()
    ]
    rows[0]["text"] += MARKUP
    pq.write_table(pa.Table.from_pylist(rows, table.schema), shard)
    labels = run.model / "labels.json"
    labels.write_text(labels.read_text().replace('"person"', json.dumps(MARKUP)))
    write_report(run)
    return run.report


def test_a_run_writes_a_report_with_its_scores(finished_run):
    run, _ = finished_run
    f1 = json.loads((run / "metrics.json").read_text())["test"]["total"]["f1"]
    assert f"<b>{f1}</b>" in (run / "report.html").read_text(encoding="utf-8")


def test_users_text_stays_text(report):
    page = report.read_text(encoding="utf-8")
    assert "<img src=x" not in page
    assert "&lt;/script&gt;&lt;img src=x" in page


SEARCH = """<script>
search.value = "SENATOR brandt"; search.dispatchEvent(new Event("input"));
</script></body>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_draws_every_chart_and_searches_the_cases(report, tmp_path):
    head, _, tail = report.read_text(encoding="utf-8").rpartition("</body>")
    (tmp_path / "page.html").write_text(head + SEARCH + tail, encoding="utf-8")
    command = ["chromium", "--headless", *CHROMIUM_FLAGS]
    command += ["--no-sandbox"] if os.geteuid() == 0 else []
    command += [
        f"--user-data-dir={tmp_path / 'profile'}",
        "--virtual-time-budget=5000",
        "--dump-dom",
        (tmp_path / "page.html").as_uri(),
    ]
    page = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=90).stdout
    assert len(re.findall(r'class="gtitle"', page)) == 8
    assert "<title>run: lrn-ray report</title>" in page
    assert '<output id="shown">1</output>' in page
    assert page.count('<tr hidden="">') == 48
