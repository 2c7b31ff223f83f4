use super::*;

const NOW: Instant = Instant::from_millis(5);

#[test]
fn a_duplicate_gets_an_xid_of_its_own_and_the_table_stays_bounded() {
    let mut pending = Pending::new(4);
    let (first, second) =
        (pending.insert([1; 4], "first", Instant::LONG_AGO), pending.insert([1; 4], "second", NOW));
    assert_eq!(first, [1; 4]);
    assert_eq!(pending.take(second, |_| true), Some(("second", NOW)));
    assert_eq!(pending.take(second, |_| true), None);

    for n in 0..10_000_u32 {
        pending.insert(n.to_be_bytes(), "flood", NOW);
    }
    assert_eq!(pending.take(first, |_| true), None);
    assert!(pending.unanswered > 5000);
}
