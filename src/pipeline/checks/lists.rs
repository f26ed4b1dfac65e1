//! The word lists behind the checks of sense. Spaces separate words, and bars separate phrases.

pub const NEGATIONS: &str = "not no never nothing nobody none neither nowhere without unable";
/// Words that may stand for a negation in the other text: "failed" for "did not go through".
pub const IMPLIED_NEGATIONS: &str = "fail fails failed failing lack lacks missing unavailable unaware unsuccessful \
    impossible incorrect invalid wrong avoid miss missed stopped";
pub const NEGATIVE_PREFIXES: &str = "un in im il ir dis non";
/// Words that a rewording may add or drop without adding or dropping anything.
pub const LIGHT_WORDS: &str = "way ways best good want wants like need needs please get gets got make makes made go \
    goes going went take takes took taken taking getting making give gives gave given people person thing things able possible really quite \
    actually kind bit lot order due reason time now something someone own yet keep keeps kept become becomes became put simply \
    currently";

/// First person singular and plural, second person, masculine, feminine, third person plural.
pub const PERSONS: [&str; 6] = [
    "i me my mine myself",
    "we us our ours ourselves",
    "you your yours yourself yourselves",
    "he him his himself",
    "she her hers herself",
    "they them their theirs themselves",
];

/// Markers, and weaker ones. Where either text has a marker, the other needs one of either sort.
pub const STATEMENT_MARKERS: [(&str, &str); 4] = [
    ("will|shall", "going to|gonna|about to|plan|plans|intend|intends"),
    (
        "can|could|may|might",
        "able|unable|possible|impossible|possibly|perhaps|maybe|probably|allowed|allow|allows|let|lets|managed|how",
    ),
    ("must|should|have to|has to|had to", "need|needs|needed|ought|necessary|required|supposed|got to|better|time to"),
    ("would", "want|wants|wish|could|used to|going to|prefer|had"),
];
pub const MARKERS: [(&str, &str); 20] = [
    ("also|as well|additionally|moreover|furthermore|in addition", "too|besides|either|along with"),
    ("if|unless", "whether|in case|provided|as long as|in the event|otherwise|as though"),
    (
        "because|due to",
        "since|as|so|reason|result|cause|caused|why|thanks to|from|for|therefore|owing to|out of|led|made",
    ),
    ("but|however|although|though|despite", "yet|while|still|nevertheless|nonetheless|except|in spite of|whereas"),
    ("or", "whether|nor|either|otherwise"),
    ("before|prior to", "until|till|by|earlier|ahead|previous|previously|ago|ever|first|advance|already|past"),
    ("after", "following|once|when|later|since|afterwards|then|past"),
    ("only", "just|alone|sole|solely|merely|but|single|no more than"),
    ("again", "back|more|another|repeat|repeated|anymore"),
    (
        "all|every|always|everything|everyone|everybody",
        "each|whole|entire|entirely|completely|constantly|any|anything|anyone|whatever|both|daily|throughout|ever",
    ),
    ("now", "currently|current|present|moment|today|nowadays|far|days|immediately|away|already|anymore"),
    ("today", "now|nowadays|this day|these days"),
    ("one of", "among|a|an|one"),
    ("tomorrow", "next day"),
    ("yesterday", "day before|previous day"),
    (
        "at least|more than|over #|above #",
        "minimum|no less than|or more|exceed|exceeds|exceeded|longer than|greater than",
    ),
    ("at most|less than|fewer than|up to #|under #", "maximum|no more than|or less|below|as many as|as much as"),
    (
        "approximately|roughly|about #|around #|nearly|almost",
        "about|around|some|or so|close to|estimated|practically|virtually",
    ),
    ("too", "also|as well|either|overly|so|very|excessively|enough|addition"),
    ("still", "yet|continue|continues|remain|remains|nevertheless|however|even|keep|keeps"),
];
/// What a question asks for.
pub const QUESTION_MARKERS: [(&str, &str); 5] = [
    ("why|how come", "reason|reasons|what for|cause|causes|caused|makes|made|purpose"),
    ("where", "place|places|location|which way"),
    ("who|whom|whose", "which|person|that|what"),
    (
        "when",
        "what time|what day|what date|what year|what point|what age|time|date|how soon|during|while|if|as|once|after",
    ),
    (
        "how many|how much|how long|how often|how old|how far",
        "number|amount|price|cost|fee|rate|charge|age|length|distance|duration|frequently|much time",
    ),
];
/// Stems of words that fit the same sentences and say different things. None may take its partner's place.
pub const RIVALS: [(&str, &str); 26] = [
    ("on", "off"),
    ("up", "down"),
    ("pick", "buy bought purchas"),
    ("pay paid", "charg earn receiv cost owe"),
    ("buy bought purchas", "sell sold rent"),
    ("lend lent", "borrow give gave given pay paid"),
    ("few", "fewer"),
    ("forget forgot forgotten", "lose lost"),
    ("teach taught", "learn learnt studi"),
    ("send sent ship", "receiv arriv deliv get got"),
    ("give gave given", "receiv"),
    ("postpon delay suspend paus put push", "cancel"),
    ("fix repair", "replac chang"),
    ("win won", "lose lost"),
    ("open", "close shut"),
    ("start begin began", "stop end finish"),
    ("arriv enter", "leav left depart"),
    ("upload", "download"),
    ("import", "export"),
    ("deposit", "withdraw withdrew"),
    ("increas rise rose rais higher more", "decreas fall fell reduc lower less fewer"),
    ("add", "remov delet"),
    ("earli earlier", "late later"),
    ("this next last", "per each daily weekly monthly yearly"),
    ("ask", "answer tell told"),
    ("injur hurt wound", "kill die dead"),
];
/// Padding that a candidate may have only if its source does.
pub const FILLERS: &str = "for now|for example|for instance|in the meantime|in any way|for a while|of course|in fact|in this case|\
    at all|and so on|etc|anyway|in general|by the way|at the same time|in the end|at the moment|in the future|in the first place|\
    in the world|in life|anytime|first of all|on the other hand|you know what|as a whole|in this regard";
