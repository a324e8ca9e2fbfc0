//! A GGUF vocabulary from `tokenizer.json` alone, such that servers give the ids that training saw.

mod file;
mod scheme;

use std::collections::HashMap;
use std::path::Path;

use tooltune_chat::Format;
use tooltune_weights::{Architecture, Scheme, read_json};

use self::file::{AddedToken, TokenizerFile};
use crate::gguf::Metadata;
use crate::{ExportError, Prompting, Result};

/// The score of a piece that no merge makes: below minus any merge's rank.
const UNMERGED_SCORE: f32 = -1e9;

/// llama.cpp's token types.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Normal = 1,
    Unknown = 2,
    /// Matched whole in a prompt, and hidden in output.
    Control = 3,
    /// Matched whole in a prompt.
    UserDefined = 4,
    Unused = 5,
    Byte = 6,
}

/// The tokens that open and end a model's text.
pub(crate) struct Specials {
    /// The BOS token, if the tokenizer adds one.
    pub bos: Option<String>,
    pub eos: String,
    /// The ids that end a reply; at least one.
    pub ends: Vec<u32>,
    /// The marker that ends a turn, if it is no token of its own.
    pub stop_text: Option<&'static str>,
}

/// Adds the `tokenizer.ggml` keys.
pub(crate) fn describe(
    path: &Path,
    architecture: &Architecture,
    Prompting { format, system, .. }: Prompting,
    out: &mut Metadata,
) -> Result<Specials> {
    let file: TokenizerFile = read_json(path)?;
    let special = file.added_tokens.iter().filter(|token| token.special).map(|token| token.content.clone());
    if let Some(token) =
        special.chain(format.control_tokens().map(str::to_owned)).find(|token| system.contains(token))
    {
        return Err(ExportError::ControlToken(token));
    }
    Vocabulary::new(&file, architecture, format)
        .and_then(|vocabulary| vocabulary.describe(out))
        .map_err(|reason| ExportError::Unservable { path: path.to_owned(), reason })
}

struct Vocabulary<'a> {
    file: &'a TokenizerFile,
    architecture: &'a Architecture,
    format: Format,
    scheme: Scheme,
    added: HashMap<&'a str, &'a AddedToken>,
    /// A token for each row of the embedding, as llama.cpp demands; `None` where the tokenizer has no such id.
    tokens: Vec<Option<&'a str>>,
}

impl<'a> Vocabulary<'a> {
    fn new(file: &'a TokenizerFile, architecture: &'a Architecture, format: Format) -> Result<Self, String> {
        let added: HashMap<_, _> = file.added_tokens.iter().map(|token| (&*token.content, token)).collect();
        let scheme = scheme::recognize(file, added.contains_key(format.turn_markers()[0]))?;
        if let Some(required) = architecture.gguf.required_scheme.filter(|required| required.scheme != scheme)
        {
            return Err(required.refusal.to_owned());
        }
        let mut vocabulary = Self { file, architecture, format, scheme, added, tokens: Vec::new() };
        vocabulary.tokens = vocabulary.tokens_by_id()?;
        vocabulary.check_markers()?;
        Ok(vocabulary)
    }

    fn tokens_by_id(&self) -> Result<Vec<Option<&'a str>>, String> {
        let (pieces, rows) = (&self.file.model.vocab.0, self.architecture.vocab_size);
        let added = self.file.added_tokens.iter().map(|token| (&token.content, &token.id));
        let mut tokens = vec![None; rows];
        for (text, &id) in pieces.iter().chain(added) {
            if self.id_of(text) != Some(id) || pieces.get(text).is_some_and(|&other| other != id) {
                return Err(format!("the token {text:?} has two ids"));
            }
            match tokens.get_mut(id as usize) {
                Some(Some(other)) if other != text => {
                    return Err(format!("the tokens {other:?} and {text:?} share the id {id}"));
                }
                Some(slot) => *slot = Some(text.as_str()),
                // An added token may lack a row, as the image token does in a text-only model.
                None if !pieces.contains_key(text) && !self.is_control(text) => {}
                None => {
                    return Err(format!("{text:?} has the id {id}, but the embedding has only {rows} rows"));
                }
            }
        }
        Ok(tokens)
    }

    fn check_markers(&self) -> Result<(), String> {
        let prefixed = self.scheme == Scheme::SentencePiece { space_prefix: true };
        for token in self.format.turn_markers().iter().filter_map(|marker| self.added.get(marker)) {
            if token.lstrip || token.rstrip || token.single_word || (token.normalized && prefixed) {
                return Err(format!(
                    "servers match {:?} exactly as it is spelled, but the file sets lstrip, rstrip, \
                     single_word or normalized on it",
                    token.content
                ));
            }
        }
        Ok(())
    }

    fn describe(&self, out: &mut Metadata) -> Result<Specials, String> {
        let filler: Vec<String> = (0..self.tokens.len())
            .filter(|&id| self.tokens[id].is_none())
            .map(|id| format!("[PAD{id}]"))
            .collect();
        let mut filler = filler.iter().map(String::as_str);
        let texts: Vec<&str> =
            self.tokens.iter().filter_map(|token| token.or_else(|| filler.next())).collect();
        let kinds = self.tokens.iter().map(|token| token.map_or(Kind::Unused, |text| self.kind(text)) as i32);
        out.put("tokenizer.ggml.tokens", texts);
        out.put("tokenizer.ggml.token_type", kinds.collect::<Vec<_>>());

        match self.scheme {
            Scheme::SentencePiece { space_prefix } => {
                let merging = self.architecture.gguf.merging_tokenizer;
                out.put("tokenizer.ggml.model", merging.unwrap_or("llama"));
                out.put("tokenizer.ggml.pre", merging.unwrap_or("default"));
                if merging.is_some() {
                    self.describe_merges(out);
                }
                out.put("tokenizer.ggml.scores", self.scores());
                out.put("tokenizer.ggml.add_space_prefix", space_prefix);
            }
            Scheme::ByteLevel { pre, .. } => {
                out.put("tokenizer.ggml.model", "gpt2");
                out.put("tokenizer.ggml.pre", pre);
                self.describe_merges(out);
            }
        }
        self.describe_special_ids(out)
    }

    fn describe_merges(&self, out: &mut Metadata) {
        let merges = Vec::from_iter(self.file.model.merges.iter().map(|merge| merge.halves().join(" ")));
        out.put("tokenizer.ggml.merges", Vec::from_iter(merges.iter().map(String::as_str)));
    }

    fn describe_special_ids(&self, out: &mut Metadata) -> Result<Specials, String> {
        let exists = |id: &u32| self.tokens.get(*id as usize).is_some_and(Option::is_some);
        let added_bos = match self.format.bos_token().or(self.file.leading_token()?) {
            Some(bos) => Some(self.id_of(bos).filter(exists).ok_or(format!("the token {bos} is missing"))?),
            None => None,
        };
        // A marker that the tokenizer has no token for is left to the Modelfile's stop text.
        let stops = Vec::from_iter(
            self.format.stop_tokens().iter().filter_map(|stop| Some(self.added.get(stop)?.id)),
        );
        let mut ends: Vec<u32> = self.architecture.eos_token_ids.iter().copied().filter(exists).collect();
        ends.extend(Vec::from_iter(stops.iter().filter(|stop| !ends.contains(stop))));
        for token in self.architecture.gguf.extra_eos_tokens {
            let unlisted = self.id_of(token).filter(|id| exists(id) && !ends.contains(id));
            ends.extend(unlisted);
        }
        let eos = *ends.first().ok_or("it has no token for the eos_token_id in config.json")?;

        for (role, id) in [
            ("bos", added_bos.or(self.architecture.bos_token_id.filter(exists))),
            ("eos", Some(eos)),
            ("eot", stops.first().copied()),
            ("eom", stops.get(1).copied()),
            ("unknown", self.file.model.unk_token.as_deref().and_then(|unknown| self.id_of(unknown))),
            ("padding", self.added.get("<pad>").map(|token| token.id)),
        ] {
            if let Some(id) = id.filter(exists) {
                out.put(&format!("tokenizer.ggml.{role}_token_id"), id);
            }
        }
        // Ollama's own engine reads this list where llama.cpp reads `eot_token_id`.
        out.put("tokenizer.ggml.eos_token_ids", ends.iter().map(|&id| id as i32).collect::<Vec<_>>());
        // Ollama's renderer writes BOS itself, and llama.cpp adds one to that architecture whatever this says.
        out.put("tokenizer.ggml.add_bos_token", added_bos.is_some() && !self.format.has_ollama_renderer());
        out.put("tokenizer.ggml.add_eos_token", false);
        let text = |id: u32| self.tokens.get(id as usize).copied().flatten().unwrap_or_default().to_owned();
        let stop_text = stops.is_empty().then(|| self.format.stop_tokens()[0]);
        Ok(Specials {
            bos: added_bos.map(text),
            eos: text(stops.first().copied().unwrap_or(eos)),
            ends,
            stop_text,
        })
    }

    fn kind(&self, text: &str) -> Kind {
        let sentence_piece = matches!(self.scheme, Scheme::SentencePiece { .. });
        match self.added.get(text) {
            // A server hides control tokens from its own parser of calls.
            _ if self.format.call_markers().contains(&text) => Kind::UserDefined,
            _ if self.is_control(text) && self.added.contains_key(text) => Kind::Control,
            _ if sentence_piece && self.file.model.unk_token.as_deref() == Some(text) => Kind::Unknown,
            _ if sentence_piece && scheme::is_byte_token(text) => Kind::Byte,
            Some(token) if token.special => Kind::Control,
            // A tokenizer may list runs of blanks as added tokens, yet spaces reach them only through merges.
            Some(_) if sentence_piece && text.chars().all(|c| matches!(c, '▁' | '\n' | '\t')) => {
                Kind::Normal
            }
            Some(_) => Kind::UserDefined,
            None => Kind::Normal,
        }
    }

    /// Servers join the pair that makes the best-scored piece, so minus a merge's rank replays the merges.
    fn scores(&self) -> Vec<f32> {
        let mut scores = vec![UNMERGED_SCORE; self.tokens.len()];
        for (rank, merge) in self.file.model.merges.iter().enumerate().rev() {
            if let Some(&id) = self.file.model.vocab.0.get(&merge.halves().concat()) {
                scores[id as usize] = -(rank as f32);
            }
        }
        scores
    }

    fn is_control(&self, text: &str) -> bool {
        self.format.control_tokens().any(|token| token == text)
    }

    fn id_of(&self, text: &str) -> Option<u32> {
        self.added.get(text).map(|token| token.id).or_else(|| self.file.model.vocab.0.get(text).copied())
    }
}
