use super::{DropReason::*, *};
use crate::testing::lexicon;

fn verdict(source: &str, keywords: &[&str], preserved: &[Kind], candidate: &str) -> Result<String, DropReason> {
    let checks = Checks::new(source, keywords.iter().map(|&keyword| keyword.into()).collect(), preserved, lexicon());
    checks.apply(candidate, lexicon()).map(|passed| passed.text)
}

#[test]
fn good_rewordings_pass() {
    for (source, candidate) in [
        ("How can I learn to cook?", "What is the best way to learn to cook?"),
        ("The U.K. office doesn't use SMS.", "SMS is not used in the U.K. office."),
        ("Move $40 from savings to checking.", "Transfer $40 to checking from savings."),
        ("Move my visit from Tuesday to Friday.", "I want to move my Tuesday visit to Friday."),
        ("This plan costs $5 a month.", "This plan is $5 per month."),
        ("The concert was cancelled.", "The concert was called off."),
        ("Tom wrote Mary a letter.", "Tom wrote a letter to Mary."),
        ("My clock needs to be fixed.", "I need to fix my clock."),
        ("Two members were ill.", "There were two sick members."),
        ("Preheat the oven to 200 degrees.", "Get the oven heated to 200 degrees."),
        ("The payment failed.", "The payment did not go through."),
        ("The terms are not clear.", "The terms are unclear."),
        ("The fan has stopped working.", "The fan no longer works."),
        ("When can the cast come off?", "At what point can the cast come off?"),
        ("We left because it rained.", "It rained, so we left."),
        ("Call me when it arrives.", "When it gets here, call me."),
        ("We sell cats and dogs.", "We offer dogs and cats."),
        ("Cancel my Gold Plus plan.", "I want to cancel my Gold Plus plan."),
        ("Upgrade to 3.14.2 before 09:30.", "Before 09:30, upgrade to 3.14.2."),
    ] {
        assert_eq!(verdict(source, &[], &Kind::ALL, candidate).as_deref(), Ok(candidate));
    }
}

#[test]
fn each_kind_of_slip_is_dropped_for_its_reason() {
    for (source, candidate, reason) in [
        ("I'd like a refund.", "I would like the refund!", Copy),
        ("Lock the door.", "?!", Malformed),
        ("Upgrade to 3.14.2 before 09:30.", "Update to 3.14 before 09:30.", LostLiteral),
        ("Move $40 to savings.", "Put $40.50 in savings.", InventedLiteral),
        ("Wait for 5 minutes.", "Hold on for 5 hours.", LostLiteral),
        ("The U.K. office doesn't use SMS.", "The UK branch does not use SMS.", LostLiteral),
        ("Tom has left.", "Tim is gone.", LostLiteral),
        ("I ❤️ this shop.", "I love this shop.", LostLiteral),
        ("Choose option 2) \"Retry\" now.", "Pick option 2) \"Repeat\" now.", LostLiteral),
        ("Open https://a.io/x to pay.", "Open the link to pay.", LostLiteral),
        ("What is the capital of Peru?", "Is Lima the capital of Peru?", InventedLiteral),
        ("What is the capital of Peru?", "Peru has a capital.", ChangedForm),
        ("When did the shop close?", "Why did the shop close?", ChangedForm),
        ("reset my router password", "I changed my router password.", ChangedForm),
        ("Move $40 from savings to checking.", "Move $40 from savings to savings.", Repetitive),
        ("Why is my phone so slow?", "Why my phone is so sluggish?", Ungrammatical),
        ("It was a mistake.", "It was a error.", Ungrammatical),
        ("He shut the door.", "He closed the door and.", Ungrammatical),
        ("Move $40 from savings to checking.", "Move $40 to savings from checking.", ChangedDetail),
        ("Move my visit from Tuesday to noon on Friday.", "Move my Friday visit to noon on Tuesday.", ChangedDetail),
        ("Move it from Tuesday to noon on Friday.", "Move it from Tuesday at noon to Friday.", ChangedDetail),
        ("Tom's friend Jimmy is here.", "Jimmy's pal Tom is here.", ChangedDetail),
        ("Spend no more than $75 this month.", "Spend no more than $75 per month.", ChangedDetail),
        ("The concert was cancelled.", "The concert was put off.", ChangedDetail),
        ("We paid him for the repair.", "We charged him for the repair.", ChangedDetail),
        ("Nothing is more valuable than friendship.", "Nothing more important than friendship.", Ungrammatical),
        ("They are in a church.", "They have a church in.", Ungrammatical),
        ("When does Tom want to go?", "When Tom wants to go?", Ungrammatical),
        ("Do we have classes today?", "Can we have classes today?", ChangedForm),
        ("It's exactly as I expected.", "I'm exactly what I expected.", ChangedDetail),
        ("I don't know where it is.", "I don't know where it was.", ChangedDetail),
        ("Bricks can't be made without straw.", "The straw can't be made without a brick.", ChangedDetail),
        ("Tom didn't turn off the light.", "Tom didn't turn the lights on.", ChangedDetail),
        ("The children recognize him.", "The children are recognized by him.", ChangedDetail),
        ("Move $40 from savings to checking.", "Move $40 from savings to check.", ChangedDetail),
        ("Tom called Mary.", "Mary called Tom.", ChangedDetail),
        ("The U.K. office doesn't use SMS.", "The U.K. office uses SMS.", ChangedDetail),
        ("My app crashes when I upload.", "My app crashes when it uploads.", ChangedDetail),
        ("My job is taking care of our baby.", "My job is to care for my baby.", ChangedDetail),
        ("The shop opens late.", "The store opens late as well.", ChangedDetail),
        ("The shop opens late.", "The store will open late.", ChangedDetail),
        ("The payment failed.", "The payment has not failed.", ChangedDetail),
        ("The door is locked.", "The door is unlocked.", ChangedDetail),
        ("Can you move my visit?", "Can I move my visit?", ChangedDetail),
        ("We left because it rained.", "Because we left, it rained.", ChangedDetail),
        ("We left because it rained.", "We left, so it rained.", ChangedDetail),
        ("Is the pool open when it rains?", "When the pool is open, is it raining?", ChangedDetail),
        ("Few tenants stayed on.", "Fewer tenants stayed on.", ChangedDetail),
        ("She also likes tea.", "She also enjoys tea, too.", ChangedDetail),
        ("The shop is closed.", "The store was closed.", ChangedDetail),
        ("700 died in the floods.", "Over 700 were killed in the floods.", ChangedDetail),
        ("The next bus to the old harbour is late.", "The next bus is late.", ChangedDetail),
        ("Lovely warm weather outside.", "Temps chaud magnifique dehors.", OtherLanguage),
    ] {
        assert_eq!(verdict(source, &[], &Kind::ALL, candidate), Err(reason), "{source} → {candidate}");
    }
}

#[test]
fn only_the_preserved_kinds_must_survive() {
    let (source, candidate) = ("We sold 2 bikes in NYC.", "We sold two bikes in NYC.");
    assert_eq!(verdict(source, &[], &Kind::ALL, candidate), Err(LostLiteral));
    assert_eq!(verdict(source, &[], &[Kind::Acronyms], candidate).as_deref(), Ok(candidate));
}

#[test]
fn a_keyword_stands_as_its_source_spells_it() {
    let check = |candidate| verdict("Cancel my plan.", &["Cancel"], &[], candidate);
    assert_eq!(check("Please cancel my plan.").as_deref(), Ok("Please Cancel my plan."));
    assert_eq!(check("End my plan."), Err(LostKeyword));
}

#[test]
fn short_texts_are_told_from_other_languages() {
    for text in [
        "L'hôtel est-il ouvert ?",
        "Wo ist der Bahnhof?",
        "¿Dónde está mi paquete?",
        "Где моя посылка?",
        "東京は晴れです。",
        "non trovo la mia carta di credito",
    ] {
        assert!(is_foreign(text, lexicon()), "{text}");
    }
    for text in [
        "Okay.",
        "cheap flights madrid",
        "Vojtěch Mička resigned.",
        "kubernetes ingress timeout error",
        "Great ramen 🍜",
        "Don't!",
    ] {
        assert!(!is_foreign(text, lexicon()), "{text}");
    }
}
