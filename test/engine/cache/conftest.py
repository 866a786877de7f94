import pytest

from fusile.engine import compiler


@pytest.fixture
def compiles(monkeypatch):
    """It grows by one target whenever a model's code is generated."""
    targets, generate = [], compiler.generate_code

    def counted(module, target, *others, **options):
        targets.append(target)
        return generate(module, target, *others, **options)

    monkeypatch.setattr(compiler, "generate_code", counted)
    return targets
