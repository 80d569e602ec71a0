"""The body that all fixtures which make jobs have in common."""

import gpu


def factory(kind, tmp_path):
    """Yield a function that makes jobs of the class `kind`. After the test, end the jobs and validate their logs."""
    deployments = []

    def make(realms, **settings):
        deployments.append(kind(tmp_path / str(len(deployments)), realms, **settings))
        return deployments[-1]

    yield make
    for each in deployments:
        each.close()
    if not gpu.mode:  # A machine with a GPU need not have jsonschema.
        import schema

        for each in deployments:
            schema.check_output(each.folder / "out")
