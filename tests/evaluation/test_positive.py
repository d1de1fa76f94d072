from itertools import permutations

import pytest

from ctgcn import InputError
from ctgcn.evaluation.positive import positive_class

# The positive class comes first.
NAMES = """
    COVID-19 Cases/Normal Cases, CT_COVID/CT_NonCOVID, case/ctrl, covid/healthy control,
    covid/others, AD/HC, covid/normal, covid/non-covid, malignant/benign, 1/0, yes/no,
    nodule/no_nodule, copd/control, cases/controls, Patient/Control, abnormal/normal,
    unhealthy/healthy, positive/negative, pos/neg, True/False, Y/N, COVID+/COVID-, +ve/-ve,
    covid positive/covid negative, PCR pos/PCR neg, 1/-1, 1.0/0.0, Pneumonia/No Finding,
    COVID/NoCovid, COVID/not covid, COVID19/NORMAL, pCT/nCT, NCP/CP/Normal, cancer/cancer-free,
    with nodule/without nodule, present/absent, tumor/notumor, TB/Normal, ASD/TD, MCI/CN,
    PD/healthy volunteers, dead/alive, deceased/survivor, non-survivor/survivor, severe/mild,
    severe/non-severe, high risk/low risk, affected/unaffected, infected/uninfected,
    diseased/undiseased, symptomatic/asymptomatic, emphysema/never-smokers, IPF/other,
    COVID-19/Viral Pneumonia/Normal, covid/bacterial/healthy/viral, SARS-CoV-2/CAP,
    covid pneumonia/non-covid pneumonia, adenocarcinoma/normal, Lung_Opacity/Normal,
    Malignant cases/Bengin cases/Normal cases, 1_covid/2_normal, CovidCases/NormalCases,
    LungCancer/NoCancer, ClassCovid/ClassNonCovid, PatientGroup/ControlGroup, AdGroup/HcGroup,
    hasNodule/noNodule, disease/no disease, recurrence/no recurrence, event/censored,
    progression/stable, Tuberculosis/healthy, krank/gesund, effusion/none, 异常/正常,
    AbNormal/Normal, un-healthy/healthy, 2019-nCoV/Pneumonia, CoViD/NonCoViD
"""


@pytest.mark.parametrize("names", [names.strip() for names in NAMES.split(",")])
def test_the_class_that_reads_as_disease_is_positive_in_any_order(names):
    classes = names.split("/")
    assert {positive_class(order) for order in permutations(classes)} == {classes[0]}


def test_among_names_that_say_nothing_it_is_the_last():
    assert positive_class(["a", "b"]) == "b"


def test_the_class_that_is_asked_for_wins_in_any_spelling():
    assert positive_class(["COVID-19", "Normal Cases"], "normal_cases") == "Normal Cases"
    with pytest.raises(InputError, match="not one of the classes: covid, normal"):
        positive_class(["covid", "normal"], "flu")
