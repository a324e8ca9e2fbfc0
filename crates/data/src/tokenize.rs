//! From rendered text to the ids that a server makes of it, and which of them are learned.

use std::path::Path;

use tokenizers::{PostProcessorWrapper, Tokenizer};
use tooltune_chat::{Format, Rendered};

use crate::check::ControlTokens;
use crate::report::Fault;
use crate::{DataError, Reason};

/// Text averages about four bytes a token. Past this many it is too long, and is not tokenized to find out.
const MAX_BYTES_PER_TOKEN: usize = 64;

pub(crate) struct Encoder {
    tokenizer: Tokenizer,
    bos: Option<u32>,
    pub control_tokens: ControlTokens,
}

pub(crate) struct Tokens {
    pub ids: Vec<u32>,
    pub learned: Vec<bool>,
}

impl Encoder {
    pub fn load(path: &Path, format: Format) -> Result<Self, DataError> {
        let bad = |error: tokenizers::Error| DataError::BadTokenizer {
            path: path.to_owned(),
            problem: error.to_string(),
        };
        let mut tokenizer = Tokenizer::from_file(path).map_err(bad)?;
        // A tokenizer.json may have been saved with both on.
        tokenizer.with_padding(None).with_truncation(None).map_err(bad)?;
        if let Some((marker, instead)) = missing_marker(&tokenizer, format) {
            return Err(DataError::MissingMarker { path: path.to_owned(), format, marker, instead });
        }
        let bos = match format.bos_token() {
            Some(token) => tokenizer.token_to_id(token),
            None => {
                let probe = tokenizer.encode("a", true).map_err(bad)?;
                probe.get_ids().first().copied().filter(|_| probe.get_special_tokens_mask()[0] == 1)
            }
        };
        // Post-processors also trim blanks off the offsets, which must be exact here.
        tokenizer.with_post_processor(None::<PostProcessorWrapper>);

        let added = tokenizer.get_added_tokens_decoder().into_values();
        let mut special: Vec<_> = added.filter(|token| token.special).map(|token| token.content).collect();
        special.extend(format.control_tokens().iter().map(|&token| token.to_owned()));
        special.sort();
        Ok(Self { tokenizer, bos, control_tokens: ControlTokens::new(special) })
    }

    /// Tokenizes the text whole, as a server does.
    pub fn encode(&self, rendered: &Rendered, limit: usize) -> Result<Tokens, Fault> {
        let too_long = |size: usize, unit: &str| {
            Reason::TooLong.because(format!(
                "{size} {unit}, over the limit of {limit} tokens; raise data.max_example_len"
            ))
        };
        if rendered.text.len() / MAX_BYTES_PER_TOKEN > limit {
            return Err(too_long(rendered.text.len(), "bytes"));
        }
        let encoding = self.tokenizer.encode(rendered.text.as_str(), false);
        let encoding =
            encoding.map_err(|error| Reason::Unreadable.because(format!("the tokenizer failed: {error}")))?;
        let ids: Vec<_> = self.bos.iter().chain(encoding.get_ids()).copied().collect();
        if ids.len() > limit {
            return Err(too_long(ids.len(), "tokens"));
        }

        let mut learned = vec![false; ids.len()];
        let offsets = encoding.get_offsets();
        let shift = ids.len() - offsets.len();
        for span in &rendered.learned {
            let first = offsets.partition_point(|&(_, end)| end <= span.start);
            let last = offsets.partition_point(|&(start, _)| start < span.end);
            // Otherwise the prompt's tokens would not be a prefix of the example's.
            if offsets.get(first).is_none_or(|&(start, _)| start < span.start) {
                return Err(Reason::FusedToken.because("one token joins a reply to the prompt before it"));
            }
            learned[shift + first..shift + last].fill(true);
        }
        Ok(Tokens { ids, learned })
    }
}

/// A marker that the format needs and the tokenizer lacks, and the format to use instead.
fn missing_marker(tokenizer: &Tokenizer, format: Format) -> Option<(&'static str, Format)> {
    let lacks = |format: Format| {
        let mut markers = format.turn_markers().into_iter().chain(format.bos_token());
        markers.find(|marker| !is_one_token(tokenizer, marker))
    };
    let marker = lacks(format)?;
    match format {
        Format::Gemma => Some((marker, Format::ChatMl)),
        // Llama 3 and TinyLlama have no ChatML tokens, and learn the markers as text.
        Format::ChatMl => lacks(Format::Gemma).is_none().then_some((marker, Format::Gemma)),
    }
}

fn is_one_token(tokenizer: &Tokenizer, marker: &str) -> bool {
    let encoding = tokenizer.encode(marker, false);
    tokenizer
        .token_to_id(marker)
        .zip(encoding.ok())
        .is_some_and(|(id, encoding)| encoding.get_ids().contains(&id))
}
