use super::*;

#[test]
fn a_duplicate_gets_an_xid_of_its_own_and_the_table_stays_bounded() {
    let mut pending = Pending::default();
    let (first, second) = (pending.insert([1; 4], "first", 0), pending.insert([1; 4], "second", 5));
    assert_eq!(first, [1; 4]);
    assert_eq!(pending.take(second, |_| true), Some(("second", 5)));
    assert_eq!(pending.take(second, |_| true), None);

    for n in 0..10_000_u32 {
        pending.insert(n.to_be_bytes(), "flood", 10);
    }
    assert_eq!(pending.take(first, |_| true), None);
    assert!(pending.unanswered > 5000);
}
