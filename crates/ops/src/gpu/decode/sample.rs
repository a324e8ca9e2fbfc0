//! Draws a token from each row of logits, so that only the ids go to the host.
//!
//! One kernel finds the best of each part of a row, and a second the best of those.

use burn::tensor::{DType, Tensor};
use cubecl::prelude::*;

use crate::{
    gpu::{
        Gpu,
        launch::{UNITS, cube_max},
        lora::mix,
        tensor::Matrix,
    },
    sampling::{BELOW_ONE, SERIES_LIMIT, UNIFORM_STEP},
};

/// The logits that one cube looks through.
const PART: usize = 4096;
const LOWEST: f32 = f32::MIN;

impl Gpu {
    pub(in crate::gpu) fn sample(&self, logits: &Tensor<2>, temperature: f32, keys: &[u32]) -> Vec<u32> {
        let (client, logits, cube) = (&self.client, Matrix::of(logits), CubeDim::new_1d(UNITS));
        assert_eq!((logits.rows, logits.dtype()), (keys.len(), DType::F32), "a key for each row of f32");
        assert!(logits.cols <= 1 << f32::MANTISSA_DIGITS, "ids are compared as f32");
        let (rows, parts) = (logits.rows as u32, logits.cols.div_ceil(PART));
        let [scores, ids, drawn] = [parts, parts, 1].map(|cols| self.empty([logits.rows, cols], DType::F32));
        best_of_parts::launch(
            client,
            CubeCount::Static(parts as u32, rows, 1),
            cube,
            logits.arg(),
            self.upload(keys).arg(),
            scores.arg(),
            ids.arg(),
            logits.cols,
            temperature,
        );
        let grid = CubeCount::Static(rows, 1, 1);
        best_of_rows::launch(client, grid, cube, scores.arg(), ids.arg(), drawn.arg(), parts);
        // The ids will index the embedding, so they are kept within it whatever the device has written.
        let last = logits.cols as u32 - 1;
        drawn.into_tensor().into_data().iter::<f32>().map(|id| (id as u32).min(last)).collect()
    }
}

/// As [`crate::sampling::gumbel_noise`].
#[cube]
fn gumbel_noise(key: u32, id: u32) -> f32 {
    let u = min((f32::cast_from(mix(mix(id) ^ key)) + 0.5) * UNIFORM_STEP, BELOW_ONE);
    let series = u * (1.0 + u * (0.5 + u / 3.0));
    let rest = 1.0f32 - u;
    -select(u < SERIES_LIMIT, series, -rest.ln()).ln()
}

/// The cube's best score, and the lowest id that has it.
#[cube]
fn cube_best(score: f32, id: f32) -> (f32, f32) {
    let best = cube_max(score);
    (best, -cube_max(select(score == best, -id, LOWEST)))
}

#[cube(launch)]
fn best_of_parts(
    logits: &[f32],
    keys: &[u32],
    scores: &mut [f32],
    ids: &mut [f32],
    vocabulary: usize,
    temperature: f32,
) {
    let (row, first) = (CUBE_POS_Y as usize, CUBE_POS_X as usize * PART);
    let mut own_score = LOWEST.runtime();
    let mut own_id = first;
    for id in range_stepped(first + UNIT_POS as usize, min(first + PART, vocabulary), CUBE_DIM as usize) {
        let mut score = logits[row * vocabulary + id];
        if temperature > 0.0 {
            score += temperature * gumbel_noise(keys[row], id as u32);
        }
        if score > own_score {
            own_score = score;
            own_id = id;
        }
    }
    let (score, id) = cube_best(own_score, f32::cast_from(own_id));
    if UNIT_POS == 0 {
        scores[CUBE_POS] = score;
        ids[CUBE_POS] = id;
    }
}

#[cube(launch)]
fn best_of_rows(scores: &[f32], ids: &[f32], drawn: &mut [f32], parts: usize) {
    let mut own_score = LOWEST.runtime();
    let mut own_id = 0.0f32;
    for part in range_stepped(UNIT_POS as usize, parts, CUBE_DIM as usize) {
        let score = scores[CUBE_POS * parts + part];
        if score > own_score {
            own_score = score;
            own_id = ids[CUBE_POS * parts + part];
        }
    }
    let (_, id) = cube_best(own_score, own_id);
    if UNIT_POS == 0 {
        drawn[CUBE_POS] = id;
    }
}
