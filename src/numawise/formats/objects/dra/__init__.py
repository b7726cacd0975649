"""The objects of `resource.k8s.io`, in v1, v1beta2 and v1beta1."""

from numawise.formats.objects.dra.claims import ALLOCATED_FOR, decode_claim, decode_template
from numawise.formats.objects.dra.classes import decode_class
from numawise.formats.objects.dra.slices import decode_slice

__all__ = ["ALLOCATED_FOR", "decode_claim", "decode_class", "decode_slice", "decode_template"]
