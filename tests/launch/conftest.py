import json
import re

import pytest

from testbed.installers import write
from tests.helpers import run_cli


@pytest.fixture
def config(tmp_path):
    """Runs `berth config VERB` on a file for each content. A word such as --a=b is a flag."""

    def run(verb, *contents):
        flags = [each for each in contents if isinstance(each, str) and re.match(r"--\w", each)]
        files = write(tmp_path, *(each for each in contents if each not in flags))
        return run_cli("config", verb, *files, *flags)

    return run


@pytest.fixture
def rendered(config):
    def run(*contents):
        result = config("render", *contents, "--output=json")
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return run
