import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from frameworks import run_admin_sql

DOCS = Path(__file__).parents[2] / "docs"


def read_code_blocks(page):
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def run_python(code, directory):
    return subprocess.run(
        [sys.executable, "-c", code], cwd=directory, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def test_database_examples_run(get_site, tmp_path, monkeypatch):
    server = get_site("postgres").new
    run_admin_sql(server, "CREATE TABLE accounts AS VALUES (1, 1000), (2, 0)")
    run_admin_sql(server, "ALTER TABLE accounts RENAME column1 TO id", "ALTER TABLE accounts RENAME column2 TO cents")
    sqlalchemy, settings, django = read_code_blocks("python/databases.md")
    monkeypatch.setenv("DATABASE_URL", server.replace("://", "+psycopg://"))
    assert run_python(sqlalchemy, tmp_path) == "1000\n"

    address = {"HOST": "127.0.0.1", "PORT": urlsplit(server).port, "NAME": "postgres", "USER": "postgres"}
    settings += f"for database in DATABASES.values(): database.update({address})\n"
    settings += "import django.conf; django.conf.settings.configure(DATABASES=DATABASES); django.setup()\n"
    assert run_python(settings + django, tmp_path) == "deposited\n"
    assert run_admin_sql(server, "SELECT cents FROM accounts ORDER BY id") == [(1000,), (500,)]


def test_remediator_example_runs(tmp_path):
    [example] = read_code_blocks("concepts/remediator.md")
    run_python(example, tmp_path)
