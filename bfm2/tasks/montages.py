"""The channels of each task, in the order of its published script."""


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


SIENA = _names(
    "Fp1 F3 C3 P3 O1 F7 T3 T5 FC1 FC5 CP1 CP5 F9 Fz Cz Pz "
    "Fp2 F4 C4 P4 O2 F8 T4 T6 FC2 FC6 CP2 CP6 F10"
)
ISRUC = _names("F3-A2 C3-A2 O1-A2 F4-A1 C4-A1 O2-A1")
HMC = _names("F4-M1 C4-M1 O2-M1 C3-M2")
BCIC_IV_2A = _names(
    "Fz FC3 FC1 FCz FC2 FC4 C5 C3 C1 Cz C2 C4 C6 CP3 CP1 CPz CP2 CP4 P1 Pz P2 POz"
)
PHYSIONET_MI = _names(
    "FC5 FC3 FC1 FCz FC2 FC4 FC6 C5 C3 C1 Cz C2 C4 C6 CP5 CP3 CP1 CPz CP2 CP4 CP6 "
    "Fp1 Fpz Fp2 AF7 AF3 AFz AF4 AF8 F7 F5 F3 F1 Fz F2 F4 F6 F8 FT7 FT8 T7 T8 T9 T10 "
    "TP7 TP8 P7 P5 P3 P1 Pz P2 P4 P6 P8 PO7 PO3 POz PO4 PO8 O1 Oz O2 Iz"
)
SHU_MI = _names(
    "Fp1 Fp2 Fz F3 F4 F7 F8 FC1 FC2 FC5 FC6 Cz C3 C4 T3 T4 "
    "A1 A2 CP1 CP2 CP5 CP6 Pz P3 P4 T5 T6 PO3 PO4 Oz O1 O2"
)
SEED_V = _names(
    "Fp1 Fpz Fp2 AF3 AF4 F7 F5 F3 F1 Fz F2 F4 F6 F8 FT7 FC5 FC3 FC1 FCz FC2 FC4 FC6 "
    "FT8 T7 C5 C3 C1 Cz C2 C4 C6 T8 TP7 CP5 CP3 CP1 CPz CP2 CP4 CP6 TP8 "
    "P7 P5 P3 P1 Pz P2 P4 P6 P8 PO7 PO5 PO3 POz PO4 PO6 PO8 CB1 O1 Oz O2 CB2"
)
FACED = _names(
    "Fp1 Fp2 Fz F3 F4 F7 F8 FC1 FC2 FC5 FC6 Cz C3 C4 T3 T4 "
    "CP1 CP2 CP5 CP6 Pz P3 P4 T5 T6 PO3 PO4 Oz O1 O2 A2 A1"
)
ACTICAP = _names(
    "Fp1 Fp2 F7 F3 Fz F4 F8 FC5 FC1 FC2 FC6 T7 C3 Cz C4 T8 "
    "TP9 CP5 CP1 CP2 CP6 TP10 P7 P3 Pz P4 P8 PO9 O1 Oz O2 PO10 "
    "AF7 AF3 AF4 AF8 F5 F1 F2 F6 FT9 FT7 FC3 FC4 FT8 FT10 C5 C1 "
    "C2 C6 TP7 CP3 CPz CP4 TP8 P5 P1 P2 P6 PO7 PO3 POz PO4 PO8"
)
SEED_VIG = _names("FT7 FT8 T7 T8 TP7 TP8 CP1 CP2 P1 Pz P2 PO3 POz PO4 O1 Oz O2")
ADHD = _names("Fp1 Fp2 F3 F4 C3 C4 P3 P4 O1 O2 F7 F8 T7 T8 P7 P8 Fz Cz Pz")
SAM_40 = _names(
    "Cz Fz Fp1 F7 F3 FC1 C3 FC5 FT9 T7 CP5 CP1 P3 P7 PO9 O1 "
    "Pz Oz O2 PO10 P8 P4 CP2 CP6 T8 FT10 FC6 C4 FC2 F4 F8 Fp2"
)

# MoBI used the same cap, with two electrodes moved and four put around the eyes.
MOBI_MOVED = {"T7": "FCz", "T8": "AFz"}
MOBI = tuple(
    MOBI_MOVED.get(name, name)
    for name in ACTICAP
    if name not in ("TP9", "TP10", "FT9", "FT10")
)
