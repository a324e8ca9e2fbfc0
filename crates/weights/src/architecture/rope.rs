use std::f32::consts::TAU;

/// Rotary position embedding.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rope {
    pub theta: f32,
    pub scaling: RopeScaling,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RopeScaling {
    None,
    /// Slows every frequency by `factor`.
    Linear {
        factor: f32,
    },
    /// Only this share of a head's pairs turn, as they would in a whole one.
    Proportional {
        share: f32,
    },
    /// NTK-by-parts: slows the frequencies that turn few times within the original context, and blends those between.
    ByParts {
        factor: f32,
        low_freq_factor: f32,
        high_freq_factor: f32,
        original_context: f32,
    },
}

impl Rope {
    /// Each step is rounded to f32, as in transformers: positions in the thousands magnify the last bit.
    pub fn inverse_frequencies(&self, head_dim: usize) -> Vec<f32> {
        (0..head_dim / 2)
            .map(|pair| {
                if matches!(self.scaling, RopeScaling::Proportional { share } if 2.0 * (pair + 1) as f32 > share * head_dim as f32) {
                    return 0.0;
                }
                let exponent = (2 * pair) as f32 / head_dim as f32;
                self.scaling.apply(1.0 / f64::from(self.theta).powf(exponent.into()) as f32)
            })
            .collect()
    }
}

impl RopeScaling {
    fn apply(self, frequency: f32) -> f32 {
        match self {
            Self::None | Self::Proportional { .. } => frequency,
            Self::Linear { factor } => frequency / factor,
            Self::ByParts { factor, low_freq_factor, high_freq_factor, original_context } => {
                let turns = (frequency.recip() * TAU).recip() * original_context;
                if turns > high_freq_factor {
                    frequency
                } else if turns <= low_freq_factor {
                    frequency / factor
                } else {
                    let kept = (turns - low_freq_factor) / (high_freq_factor - low_freq_factor);
                    (1.0 - kept) * frequency / factor + kept * frequency
                }
            }
        }
    }
}
