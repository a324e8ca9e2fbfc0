//! Tokenizes rendered text as a server does, and finds which tokens are labels.

mod pieces;

use std::ops::Range;
use std::path::Path;

use tokenizers::{NormalizerWrapper, PostProcessorWrapper, Tokenizer};
use tooltune_chat::{Call, Conversation, Format, Message, MissingMarker, Rendered, Server};

use crate::check::ControlTokens;
use crate::types::fault::Fault;
use crate::{DataError, Reason, Tokens};
use pieces::CachingTokenizer;

/// Text with more bytes than this for each allowed token is rejected without tokenizing it. The average is about four.
const MAX_BYTES_PER_TOKEN: usize = 64;

/// A model's tokenizer and prompt format.
pub struct Encoder {
    tokenizer: Tokenizer,
    pieces: CachingTokenizer,
    bos: Option<u32>,
    format: Format,
    server: Server,
    pub(crate) control_tokens: ControlTokens,
}

impl Encoder {
    pub fn load(path: &Path, format: Format, server: Server) -> Result<Self, DataError> {
        let bad = |error: tokenizers::Error| DataError::BadTokenizer {
            path: path.to_owned(),
            problem: error.to_string(),
        };
        let mut tokenizer = Tokenizer::from_file(path).map_err(bad)?;
        // A tokenizer.json may have been saved with padding and truncation on.
        tokenizer.with_padding(None).with_truncation(None).map_err(bad)?;
        if let Some(MissingMarker { marker, instead }) =
            format.missing_marker(|marker| is_one_token(&tokenizer, marker))
        {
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
        // Servers leave out Qwen's Unicode normalization.
        if matches!(tokenizer.get_normalizer(), Some(NormalizerWrapper::NFC(_))) {
            tokenizer.with_normalizer(None::<NormalizerWrapper>).map_err(bad)?;
        }

        let added = tokenizer.get_added_tokens_decoder().into_values();
        let mut special: Vec<_> = added.filter(|token| token.special).map(|token| token.content).collect();
        special.extend(format.control_tokens().map(str::to_owned));
        special.sort();
        let pieces = CachingTokenizer::new(&tokenizer);
        let control_tokens = ControlTokens::new(special);
        Ok(Self { tokenizer, pieces, bos, format, server, control_tokens })
    }

    /// The ids that a server gives the model for its next turn, or why there are none.
    pub fn prompt(&self, conversation: &Conversation) -> Result<Vec<u32>, String> {
        let encoded = self.control_tokens.refuse_in(conversation).and_then(|()| {
            self.encode(&Rendered { label_spans: Vec::new(), ..self.render(conversation) }, usize::MAX)
        });
        encoded.map(|(ids, _)| ids).map_err(|fault| fault.detail)
    }

    /// The ids and the loss mask of a conversation that has passed the checks, or why there are none.
    pub fn tokens(&self, conversation: &Conversation) -> Result<Tokens, String> {
        let (ids, replies) =
            self.encode(&self.render(conversation), usize::MAX).map_err(|fault| fault.detail)?;
        let mut loss_mask = vec![false; ids.len()];
        replies.into_iter().for_each(|reply| loss_mask[reply].fill(true));
        Ok(Tokens { ids, loss_mask })
    }

    /// For each labelled reply, whether the conversation's own text teaches it. Its earlier turns teach the others.
    pub fn taught_replies(&self, conversation: &Conversation) -> Vec<bool> {
        let rewritten = self.render(conversation).rewritten;
        conversation.labelled_replies().map(|(index, _)| !rewritten.contains(&index)).collect()
    }

    /// The number of a reply's ids that its reasoning takes, with its markers and the blanks after them.
    pub fn reasoning_len(&self, reply: &[u32]) -> usize {
        let markers = self.format.reasoning_markers().filter(|_| self.format.thinks());
        let close = markers.and_then(|[_, close]| self.tokenizer.token_to_id(close));
        let Some(last) = reply.iter().position(|&id| Some(id) == close) else { return 0 };
        last + 1 + reply[last + 1..].iter().take_while(|&&id| self.decode(&[id]).trim().is_empty()).count()
    }

    pub fn format(&self) -> Format {
        self.format
    }

    /// The id of a marker that is one token.
    pub fn marker_id(&self, marker: &str) -> Option<u32> {
        self.tokenizer.token_to_id(marker)
    }

    /// The first token of a reply that opens with a call. `None` if reasoning comes first.
    pub fn call_opening(&self) -> Option<u32> {
        if self.format.thinks() {
            return None;
        }
        let call = Call { name: "tool".into(), arguments: Default::default() };
        let messages = vec![Message::User("Go.".into()), Message::assistant("", vec![call])];
        let Tokens { ids, loss_mask } = self.tokens(&Conversation { tools: Vec::new(), messages }).ok()?;
        Some(ids[loss_mask.iter().position(|&is_label| is_label)?])
    }

    pub(crate) fn render(&self, conversation: &Conversation) -> Rendered {
        self.format.render_for(self.server, conversation)
    }

    /// The control tokens, which no text in a prompt may contain.
    pub fn control_tokens(&self) -> &[String] {
        &self.control_tokens.tokens
    }

    /// Decodes ids to text, skipping those that the tokenizer lacks.
    pub fn decode(&self, ids: &[u32]) -> String {
        self.tokenizer.decode(ids, false).unwrap_or_default()
    }

    /// The ids that a server makes of the whole text, and the range of ids of each label span.
    pub(crate) fn encode(
        &self,
        rendered: &Rendered,
        limit: usize,
    ) -> Result<(Vec<u32>, Vec<Range<usize>>), Fault> {
        let too_long = |size: usize, unit: &str| {
            Reason::TooLong.because(format!(
                "{size} {unit}, over the limit of {limit} tokens; raise data.max_example_len"
            ))
        };
        if rendered.text.len() / MAX_BYTES_PER_TOKEN > limit {
            return Err(too_long(rendered.text.len(), "bytes"));
        }
        let tokens = self.pieces.encode(&self.tokenizer, &rendered.text);
        let tokens =
            tokens.map_err(|error| Reason::Unreadable.because(format!("the tokenizer failed: {error}")))?;
        let ids: Vec<_> = self.bos.into_iter().chain(tokens.iter().map(|&(id, _)| id)).collect();
        if ids.len() > limit {
            return Err(too_long(ids.len(), "tokens"));
        }

        let shift = ids.len() - tokens.len();
        let ids_of = |span: &Range<usize>| {
            let [first, last] =
                [span.start, span.end].map(|at| tokens.partition_point(|&(_, start)| (start as usize) < at));
            // A label span must start on a token boundary, or the prompt's tokens would not be a prefix of the
            // example's.
            if tokens.get(first).is_none_or(|&(_, start)| start as usize != span.start) {
                return Err(Reason::FusedToken.because("one token joins a reply to the prompt before it"));
            }
            Ok(shift + first..shift + last)
        };
        Ok((ids, rendered.label_spans.iter().map(ids_of).collect::<Result<_, _>>()?))
    }
}

fn is_one_token(tokenizer: &Tokenizer, marker: &str) -> bool {
    let encoding = tokenizer.encode(marker, false);
    tokenizer
        .token_to_id(marker)
        .zip(encoding.ok())
        .is_some_and(|(id, encoding)| encoding.get_ids().contains(&id))
}
