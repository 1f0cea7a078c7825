def check(module, options):
    pass


def prepare(module, options):
    module.normalized = True
    for r in module.regions():
        r.value_info = None


def finish(module, options):
    pass
