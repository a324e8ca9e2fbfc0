//! The pairs of the preference stage, and `preference/`, which keeps them with the reference for a run that resumes.

use std::fs;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tooltune_files::write_file;
use tooltune_model::Adapters;

use crate::checkpoint::{Checkpoints, read_versioned};
use crate::output::{ADAPTER, PAIRS};
use crate::{Dataset, Kinship, Output, Result, Sequence, Settings, TrainError};

const FORMAT: u32 = 1;

/// The preference training that follows the supervised steps.
pub struct PreferenceStage<'a> {
    /// The stage's own length, batching, rate and rows. A pair counts as two examples.
    pub settings: Settings,
    pub beta: f64,
    pub likelihood: f64,
    /// At least one.
    pub pairs: &'a [Pair],
}

/// Two answers to one prompt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    /// The index of the example that has the prompt and the chosen answer.
    pub example: usize,
    /// The chosen answer's place in that example. The prompt is all before it.
    pub chosen: Range<usize>,
    pub rejected: Vec<u32>,
    /// The loss mask of `rejected`.
    pub rejected_mask: Vec<bool>,
}

impl Pair {
    /// The tokens of a row that holds the pair alone.
    pub fn tokens(&self) -> usize {
        self.chosen.end + self.rejected.len()
    }

    fn sequences(&self, data: &Dataset) -> Option<[Sequence; 2]> {
        let Sequence { ids, loss_mask, .. } = data.examples.get(self.example)?;
        let prompt = ids.get(..self.chosen.start)?;
        let continued = |answer: &[u32], mask: &[bool]| {
            Sequence::new([prompt, answer].concat(), [&vec![false; prompt.len()], mask].concat())
        };
        let chosen = continued(ids.get(self.chosen.clone())?, &loss_mask[self.chosen.clone()]);
        let is_whole = self.rejected.len() == self.rejected_mask.len();
        is_whole.then(|| [chosen, continued(&self.rejected, &self.rejected_mask)])
    }
}

#[derive(Serialize, Deserialize)]
struct PairsFile {
    format_version: u32,
    supervised_steps: usize,
    pairs: Vec<Pair>,
}

/// What the preference stage starts from.
pub(crate) struct Handover {
    pub supervised_steps: usize,
    /// The result of the supervised steps.
    pub reference: Adapters,
    /// The pairs as examples, and the supervised data's holdout.
    pub data: Dataset,
}

impl Handover {
    pub fn load(output: Output, checkpoints: &Checkpoints, data: &Dataset) -> Result<Option<Self>> {
        if !output.has_reference() {
            return Ok(None);
        }
        let path = output.preference().join(PAIRS);
        let PairsFile { supervised_steps, pairs, .. } = read_versioned(&path, FORMAT)?;
        let data = dataset(&pairs, data)
            .ok_or(TrainError::Damaged { path, reason: "its pairs are not of this data".into() })?;
        let reference = checkpoints.guard(|| checkpoints.read(&output.preference().join(ADAPTER)))?;
        Ok(Some(Self { supervised_steps, reference, data }))
    }

    /// Writes the folder. `pairs` must be of `data`.
    pub fn save(
        output: Output,
        checkpoints: &Checkpoints,
        data: &Dataset,
        supervised_steps: usize,
        reference: Adapters,
        pairs: Vec<Pair>,
    ) -> Result<Self> {
        let data = dataset(&pairs, data).expect("the pairs are of the data");
        let file = PairsFile { format_version: FORMAT, supervised_steps, pairs };
        output.publish(&output.preference(), |dir| {
            fs::create_dir_all(dir).map_err(TrainError::io("create", dir))?;
            checkpoints.write(&reference, &dir.join(ADAPTER))?;
            Ok(write_file(&dir.join(PAIRS), &serde_json::to_vec(&file).expect("numbers are JSON"))?)
        })?;
        Ok(Self { supervised_steps, reference, data })
    }
}

fn dataset(pairs: &[Pair], data: &Dataset) -> Option<Dataset> {
    let examples = pairs.iter().map(|pair| pair.sequences(data)).collect::<Option<Vec<_>>>()?.concat();
    let prefixes = pairs.iter().flat_map(|pair| [data.kinship.prefix(pair.example); 2]).collect();
    Some(Dataset {
        packs: vec![Vec::from_iter(0..examples.len())],
        examples,
        kinship: Kinship { prefixes, ..Kinship::default() },
        holdout: data.holdout.clone(),
    })
}
