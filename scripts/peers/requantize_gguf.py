"""Has the gguf package convert an f32 file's tensors to the types that other files hold them in.

Usage: requantize_gguf.py F32_GGUF OTHER_GGUF...

Prints a JSON line for each other file: its file type, how many tensors have each type, and the tensors whose
bytes are not the package's.
"""

import json
import sys
from collections import Counter

from gguf import GGUFReader, LlamaFileType, quantize


def main(reference: str, *others: str) -> None:
    originals = {tensor.name: tensor.data for tensor in GGUFReader(reference).tensors}
    for other in map(GGUFReader, others):
        stored = {tensor.name: tensor for tensor in other.tensors}
        different = [
            name
            for name, values in originals.items()
            if quantize(values, stored[name].tensor_type).tobytes() != stored[name].data.tobytes()
        ]
        file_type = LlamaFileType(other.fields["general.file_type"].contents()).name
        types = Counter(tensor.tensor_type.name for tensor in other.tensors)
        print(json.dumps({"file_type": file_type, "types": types, "different": different}))


if __name__ == "__main__":
    main(*sys.argv[1:])
