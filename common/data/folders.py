"""Finding the scans and label files in a folder tree, and giving each scan its case id."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..io.scans import LABEL_WORD, dicom_in, list_folder, stem, volume_suffix, without_label_word
from ..io.series import Series, Source, files_of

MODALITY_WORDS = ("t1", "t1w", "t1n", "t1ce", "t1c", "t1gd", "t2", "t2w", "flair", "t2f", "adc", "dwi", "ct", "pet")
IMAGE_FOLDER = re.compile(r"(?i)(?:images?|imgs?|scans|volumes)(?:T[rs])?")
LABEL_FOLDER = re.compile(rf"(?i)(?:{LABEL_WORD}|segs|structures|contours)(?:T[rs])?")
# Names that say what a file or folder is, not whose it is.
GENERIC = re.compile(
    rf"{IMAGE_FOLDER.pattern}|{LABEL_FOLDER.pattern[4:]}|imaging|scan|volume|data|ct|mri?|dicom|dcm|series|anat|"
    r"(?:train|training|validation|val|test|testing)(?:_set)?|[hl]gg|"
)


@dataclass
class Scan:
    """One case's image files. `name` is the file name without its modality, and is empty for a DICOM series."""

    folder: Path
    name: str
    sources: tuple[Source, ...]
    fault: str = ""
    id: str = ""


@dataclass
class Tree:
    images: list[tuple[Path, str]] = field(default_factory=list)  # Each file with the name that it goes by.
    labels: list[tuple[Path, str]] = field(default_factory=list)
    series: list[Series] = field(default_factory=list)
    contours: list[Series] = field(default_factory=list)

    def add_files(self, files: Sequence[Path], role: str = "") -> None:
        """`role` is `image` or `label` where a folder's name settles it."""
        for path in filter(volume_suffix, files):
            if (name := _published_name(stem(path))) is None:
                continue
            named_as_label = without_label_word(name) != name or volume_suffix(path) == ".seg.nrrd"
            is_label = role == "label" or (role != "image" and named_as_label)
            (self.labels if is_label else self.images).append((path, name))
        series, contours = dicom_in(files)
        self.series += series
        self.contours += contours


def _published_name(name: str) -> str | None:
    """IBSR's original release keeps several versions of each file; Vu et al. use the stripped, three-tissue ones."""
    if match := re.fullmatch(r"(IBSR_\d+)_(.*ana.*)", name):
        return {"ana_strip": match[1], "segTRI_ana": f"{match[1]}_seg"}.get(match[2])
    return name


def walk(folders: Iterable[Path], *, role: str = "", skip: Callable[[Path], bool] = lambda path: False) -> Tree:
    tree, seen = Tree(), set()

    def visit(folder: Path, role: str) -> None:
        if folder.resolve() in seen:  # A link that loops.
            return
        seen.add(folder.resolve())
        entries = [path for path in list_folder(folder) if not skip(path)]
        tree.add_files([path for path in entries if not path.is_dir()], role)
        for inner in filter(Path.is_dir, entries):
            visit(inner, folder_role(inner) or ("label" if role == "label" else ""))

    for folder in folders:
        # What users call the folder that they point at says nothing: `scans` may hold labels too.
        visit(folder, role or (folder_role(folder) if folder.name.endswith(("Tr", "Ts")) else ""))
    return tree


def folder_role(folder: Path) -> str:
    return "label" if LABEL_FOLDER.fullmatch(folder.name) else "image" if IMAGE_FOLDER.fullmatch(folder.name) else ""


def split_modality(name: str, words: Iterable[str]) -> tuple[str, str]:
    """`BraTS19_001_t1ce` gives `("BraTS19_001", "t1ce")`. A name without one of `words` gives `(name, "")`."""
    match = re.fullmatch(rf"(?i)(?:(.*)[-_. ])?({'|'.join(map(re.escape, words))})", name)
    return (match[1] or "", match[2].lower()) if match else (name, "")


def _channel_words(names: list[str], modalities: Sequence[str] | None, numbered: bool | None) -> list[str]:
    """The endings that tell a case's modality files apart, in channel order. None for one file a case."""
    numbers = [re.fullmatch(r"(.+)_(0\d{3})", name) for name in names]
    if numbers and all(numbers):
        found = sorted({match[2] for match in numbers if match})
        # `case_0000`, `case_0001`, ... are cases, but `case7_0000` is the first channel of `case7`.
        after_an_id = found[0] == "0000" and all(match and match[1][-1].isdigit() for match in numbers)
        fits_the_model = len(modalities or ()) > max(1, int(found[-1]))
        if numbered or (numbered is None and (after_an_id or fits_the_model)):
            return [f"{channel:04}" for channel in range(max(len(modalities or ()), int(found[-1]) + 1))]
    wanted = [modality.lower() for modality in modalities or ()]
    present = {split_modality(name, [*MODALITY_WORDS, *wanted])[1] for name in names} - {""}
    if wanted:
        return wanted if present & set(wanted) and (len(wanted) > 1 or len(present) > 1) else []
    return [word for word in MODALITY_WORDS if word in present] if len(present) > 1 else []


def group_scans(
    tree: Tree, root: Path, modalities: Sequence[str] | None, *, numbered: bool | None = None
) -> tuple[list[Scan], list[str]]:
    """The scans, and the endings by which their modality files were joined.

    Args:
        numbered: whether `_0000` is nnU-Net's channel number. None leaves it to the names.
    """
    words = _channel_words([name for _, name in tree.images], modalities, numbered)
    scans = [Scan(series.files[0].parent, "", (series,)) for series in tree.series]
    groups: dict[tuple[Path, str], dict[str, Path]] = defaultdict(dict)
    for path, name in tree.images:
        prefix, word = split_modality(name, [*words, *MODALITY_WORDS]) if words else (name, "")
        if not word or word in groups[path.parent, prefix]:
            scans.append(Scan(path.parent, name, (path,)))
        else:
            groups[path.parent, prefix][word] = path
    for (folder, prefix), files in groups.items():
        missing = [word for word in words if word not in files]
        fault = f"{folder / prefix}: the file for the modality {', '.join(missing)} is missing" if missing else ""
        scans.append(Scan(folder, prefix, tuple(files[w] for w in words if w in files) or (*files.values(),), fault))
    name_scans(scans, root)
    return sorted(scans, key=lambda scan: scan.id), words


def own_names(parts: Iterable[str]) -> list[str]:
    return [part for part in dict.fromkeys(parts) if not GENERIC.fullmatch(part)]


def name_scans(scans: list[Scan], root: Path) -> None:
    """Give each scan the shortest id that no other has: its own name, then with the folders above it."""

    def candidates(scan: Scan) -> list[str]:
        parts = [*scan.folder.relative_to(root).parts, scan.name]
        # A file at the top keeps even a name like `scan`. KiTS calls every scan `imaging`, though.
        as_named = [scan.name] if scan.name not in ("", "imaging") else []
        own = own_names(parts) or as_named or own_names(root.resolve().parts[1:])[-1:] or ["scan"]
        first = scan.sources[0]
        detail = f"series{first.number}" if isinstance(first, Series) else volume_suffix(first)[1:].replace(".", "_")
        full = "_".join(filter(None, parts)) or own[0]
        return [*("_".join(own[-depth:]) for depth in range(1, len(own) + 1)), full, f"{full}_{detail}"]

    options = [candidates(scan) for scan in scans]
    while True:
        counts = Counter(names[0].casefold() for names in options)  # Some file systems ignore case.
        clashing = [names for names in options if counts[names[0].casefold()] > 1 and len(names) > 1]
        if not clashing:
            break
        for names in clashing:
            names.pop(0)
    taken: Counter[str] = Counter()
    for scan, (name, *_) in zip(scans, options, strict=True):
        taken[name.casefold()] += 1
        scan.id = name if counts[name.casefold()] == 1 else f"{name}_{taken[name.casefold()]}"


def pair_labels(scans: list[Scan], tree: Tree, root: Path) -> tuple[dict[str, list[Path]], bool, list[str]]:
    """Match label files to scans by DICOM reference, by name, or by being the only scan in a patient's folder.

    Returns:
        The label files by case id; whether files are named after structures; and a note for each file left over.
    """
    under: dict[Path, list[Scan]] = defaultdict(list)
    named: dict[tuple[Path, str], list[Scan]] = defaultdict(list)
    by_uid: dict[str, list[Scan]] = defaultdict(list)
    for scan in scans:
        names = {scan.id, scan.name or scan.folder.name, split_modality(scan.name, MODALITY_WORDS)[0]}
        for folder in _up_to(scan.folder, root):
            under[folder].append(scan)
            for key in set(map(str.casefold, own_names(names))):
                named[folder, key].append(scan)
        if isinstance(series := scan.sources[0], Series):
            by_uid[series.uid].append(scan)
            by_uid[series.frame_uid].append(scan)

    def owners(path: Path, names: list[str]) -> list[Scan]:
        folder = next((folder for folder in _up_to(path.parent, root) if under[folder]), root)
        for name in [*names, *reversed(path.parent.relative_to(folder).parts)]:
            if matches := named[folder, name.casefold()]:
                return matches
        is_patient_folder = folder != root or (path.parent == root and len(scans) == 1)
        return under[folder] if is_patient_folder and own_names(folder.resolve().parts[-1:]) else []

    found = [(path, name, owners(path, [name, without_label_word(name)])) for path, name in tree.labels]
    for contour in tree.contours:
        path = contour.files[0]
        referred = next((by_uid[uid] for uid in contour.refers_to if by_uid[uid]), None)
        # A contour that refers to other DICOM series must not fall to this one; a converted copy has no UID to check.
        converted = [scan for scan in owners(path, [stem(path)]) if not isinstance(scan.sources[0], Series)]
        found.append((path, "", referred or converted))

    labels, notes, mask_files = defaultdict(list), [], False
    for path, name, matches in found:
        if len(matches) != 1:
            cause = f"it could belong to any of {len(matches)} scans" if matches else "no scan goes with it"
            notes.append(f"{path} is left out: {cause}")
            continue
        labels[matches[0].id].append(path)
        structure = without_label_word(name)
        in_own_folder = folder_role(path.parent) == "label" or folder_role(path.parent.parent) == "label"
        is_case_name = matches[0] in named[root, structure.casefold()] + named[root, name.casefold()]
        several = sum(bool(volume_suffix(file)) for file in labels[matches[0].id]) > 1
        mask_files |= bool(own_names([structure])) and not is_case_name and (in_own_folder or several)
    return labels, mask_files, notes


def _up_to(folder: Path, root: Path) -> list[Path]:
    return [root / inner for inner in (folder.relative_to(root), *folder.relative_to(root).parents)]


def first_file(scan: Scan) -> Path:
    return files_of(scan.sources[0])[0]
