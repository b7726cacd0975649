from numawise.formats.files.wire import Scalar, Wire


class Named(Wire):
    """The metadata of a cluster-scoped object."""

    name: str


class NamedObject(Wire):
    metadata: Named


class Attribute(Wire):
    name: str
    value: Scalar = None
