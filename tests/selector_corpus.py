"""Selectors with their verdicts on one device. tests/e2e holds each against kube-scheduler."""

from tests.dra_files import GPUS, device

DEVICE = device(
    "gpu-0",
    1,
    "pci0000:15",
    type="gpu",
    uuid="GPU-9893520e",
    productName="NVIDIA H100 80GB HBM3",
    index=3,
    ecc=True,
    city="Zürich",
    cores="132",
) | {"capacity": {"memory": {"value": "81559Mi"}, "example.com/share": {"value": "1500m"}}}
DEVICE["attributes"] |= {"cuda": {"version": "9.0.0"}, "firmware": {"version": "1.2.3-rc.10+b7"}}


def _listed(text):
    names = {"$A": f"device.attributes['{GPUS}']", "$C": f"device.capacity['{GPUS}']"}
    names["$S"] = "device.capacity['example.com'].share"
    for short, full in names.items():
        text = text.replace(short, full)
    return text.strip().splitlines()


TRUE = _listed(r"""
true
device.driver == 'gpu.nvidia.com' && $A.type == 'gpu'
device.attributes[device.driver].type == "gpu"
device.attributes['resource.kubernetes.io'].numaNode == 1
$A['productName'].contains('H100')
$A.productName.lowerAscii().matches('^.*h100.*$')
$A.productName.matches('(?i)h[0-9]{3}\\b')
matches($A.uuid, r'^GPU-[0-9a-f]{8}$')
$A.productName.startsWith('NVIDIA') && $A.productName.endsWith('3')
$A.productName.split(' ')[1] == 'H100'
$A.productName.split(' ', 2).size() == 2
$A.productName.replace(' ', '-').upperAscii() == 'NVIDIA-H100-80GB-HBM3'
$A.productName.replace(' ', '', 1).indexOf(' ') == 10
$A.productName.substring(7, 11) == 'H100' && $A.productName.lastIndexOf('H') == 17
$A.type.replace('', '-') == '-g-p-u-'
$A.type.split('p') == ['g', 'u'] && ''.split(',') == ['']
$A.type.indexOf('') == 0 && $A.type.lastIndexOf('') == 3
$A.type.charAt(3) == '' && $A.type.substring(3) == ''
size($A.city) == 6 && $A.city.charAt(1) == 'ü' && $A.city.indexOf('r') == 2
$A.city.upperAscii() == 'ZüRICH' && $A.city.substring(2) == 'rich'
$A.city.matches('^Z.rich$')
' a\t'.trim() == 'a'
$A.uuid in ['GPU-1', 'GPU-9893520e']
$A.uuid != 'GPU-1'
$A.index in [1, 3] && $A.index % 2 == 1 && -$A.index / 2 == -1
$A.index == 3.0 && $A.index < 3.5
$A.index != '3'
$A.ecc
$A.ecc ? $A.index > 2 : $A.absent
int($A.cores) >= 100 && string($A.index) + string($A.ecc) == '3true'
has($A.ecc) && !has($A.absent)
'ecc' in $A && !('absent' in $A)
'gpu.nvidia.com' in device.attributes && size(device.attributes) == 2
size(device.attributes['absent.com']) == 0 && !('absent.com' in device.attributes)
!has(device.attributes['absent.com'].x) && !has(device.capacity['absent.com'].x)
!has(device.attributes['absent' + '.com'].x) && size(device.attributes.absent) == 0
device.attributes[?'absent.com'].hasValue()
$A.?absent.orValue('none') == 'none' && $A.?type.hasValue()
$A[?'index'].or(optional.of(0)).value() == 3
$A.?index.optMap(i, i + 1).orValue(0) == 4
$A.?cuda.orValue(semver('1.0.0')).major() == 9
cel.bind(g, $A, g.type == 'gpu' && g.index == 3)
cel.bind(all, device.attributes, size(all['absent.com']) == 0)
cel.bind(device, {'driver': 'x'}, device.driver == 'x')
cel.bind(unused, $A.absent, true)
$A.exists(name, name.startsWith('product'))
device.attributes.exists(domain, has(device.attributes[domain].numaNode))
['A100', 'H100'].exists(model, $A.productName.contains(model))
[1, 2, 3].filter(n, n < $A.index).map(n, n * 2) == [2, 4]
[1, 2, 3].exists_one(n, n == $A.index) && [1, 2].all(n, n < $A.index)
{'gpu': 1, 'nic': 2}[$A.type] == 1
true || $A.absent
$A.absent || true
$A.cuda == '9.0.0' || $A.ecc
$A.cuda == semver('9.0.0') && $A.cuda != semver('9.0.1')
$A.cuda.isGreaterThan(semver('8.10.0')) && $A.cuda.isLessThan(semver('10.0.0'))
$A.cuda.compareTo(semver('v9', true)) == 0
$A.firmware == semver('1.2.3-rc.10+other')
$A.firmware.isGreaterThan(semver('1.2.3-rc.9')) && $A.firmware.isLessThan(semver('1.2.3'))
$A.firmware.isLessThan(semver('1.2.3-rc.a')) && $A.firmware.isGreaterThan(semver('1.2.3-rc'))
$A.firmware.major() == 1 && $A.firmware.minor() == 2 && $A.firmware.patch() == 3
isSemver('1.0.0') && !isSemver('1.0') && !isSemver('01.0.0') && isSemver('v01.0', true)
$C.memory.compareTo(quantity('40Gi')) >= 0
$C.memory.isLessThan(quantity('80Gi')) && $C.memory.isGreaterThan(quantity('80G'))
$C.memory == quantity('83516416Ki') && $S == quantity('1.5')
$C.memory.isInteger() && $C.memory.asInteger() / 1048576 == 81559
$C.memory.asApproximateFloat() > 8e10
$S.add(quantity('500m')).compareTo(quantity('2')) == 0 && sign($S.sub(2)) == -1
quantity('1').add(1) == quantity('2') && quantity('1k').sub(1).asInteger() == 999
quantity('0.1n') == quantity('1n') && quantity('1e3') == quantity('1k')
isQuantity('1.5Gi') && !isQuantity('1 Gi') && !isQuantity('1GB') && !isQuantity('')
sets.contains([1, 2, 3], [$A.index]) && sets.equivalent(['a', 'a'], ['a'])
sets.intersects($A.productName.split(' '), ['H100', 'H200'])
[1, 2, 3].isSorted() && [1, 2].sum() == 3 && [4, 2].min() == 2 && [4, 2].max() == 4
""")
FALSE = _listed(r"""
false
device.driver == 'dra.net' && device.attributes['dra.net'].rdma
$A.absent && false
$A.type == 'mig'
$A.uuid == 'GPU-1'
$A.uuid in ['GPU-1', 'GPU-2']
$A.uuid in {'GPU-1': true}
$A.index == '3'
$A.ecc == 1
!$A.ecc
$A.productName.matches('^H100')
has(device.attributes['dra.net'].rdma)
$A.?absent.orValue(false)
$A.all(name, size(name) > 3)
$A.cuda.isLessThan(semver('9.0.0'))
$A.cuda == $A.firmware
$C.memory.compareTo(quantity('80Gi')) >= 0
$C.memory == quantity('81560Mi')
sets.contains([1, 2], [$A.index])
""")
FAILING = _listed(r"""
$A.absent == 1
device.attributes['absent.com'].x == 1
$C.absent.isLessThan(quantity('1'))
$A.absent || false
$A.type
$A.type > 1
$A.index / 0 == 1
$A.index + 9223372036854775807 > 0
$A.cuda == '9.0.0'
$A.cuda == $A.type
$A.cuda > $A.firmware
$A.cuda in ['9.0.0']
$A.?cuda.orValue('') == '9.0.0'
($A.ecc ? $A.cuda : 'x') == 'x'
cel.bind(v, $A.cuda, v == '9.0.0')
size($A.cuda) > 0
string($A.cuda) == '9.0.0'
$A.cuda.startsWith('9')
$A.cuda.compareTo(quantity('9')) == 0
$A.type.major() == 1
semver($A.type).major() == 1
quantity($A.type) == quantity('1')
quantity('2') == quantity('1').add(1)
$S.asInteger() == 1
int(' ' + $A.cores) == 132
$A.type.substring(4) == ''
$A.type.charAt(-1) == ''
$A.type.indexOf('g', -1) == 0
[1][$A.index] == 1
$A.?absent.value() == 1
[1].filter(n, n > $A.index).min() == 1
""")
"""Kubernetes fails on these as they run."""
REFUSED = _listed(r"""
device.driver ==
device.drivers == 'x'
device.driver
device.driver == 1
driver == 'x'
$C.memory >= quantity('40Gi')
$C.memory == '81559Mi'
$C.memory > 1
$A.type.matches('(')
$A.type.nothing()
_plain(true)
""")
"""The API server does not store these."""
BEYOND_US = _listed(r"""
$A.cuda != '9.0.0'
$A.productName.find('[0-9]+') == '100'
$A.productName.matches($A.type)
'%d'.format([3]) == '3'
$A.exists(name, value, name == 'ecc')
$S.isInteger()
size(''.split('')) == 1
$A.type.lastIndexOf('p', 3) == 1
string($A.uuid + '\u0000x') == $A.uuid
ip('10.0.0.1').family() == 4
""")
"""Kubernetes has a verdict on these, and we say that we have none."""
