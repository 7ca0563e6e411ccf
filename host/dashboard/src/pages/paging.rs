//! Long lists are shown a page at a time, so that a page's size does not grow with the fleet.

use maud::{Markup, html};

use crate::params::Params;

pub const ROWS: usize = 50;

pub struct Paged<T> {
    pub items: Vec<T>,
    /// Empty if there is one page.
    pub links: Markup,
}

/// The page's number is the parameter `NOUN-page`. With several pages, what needs attention comes first. With one,
/// the order stays, so that nothing moves while it is read.
pub fn page<T>(mut all: Vec<T>, size: usize, noun: &str, params: &Params, is_well: impl Fn(&T) -> bool) -> Paged<T> {
    let (total, key) = (all.len(), format!("{noun}-page"));
    if total <= size {
        return Paged { items: all, links: html! {} };
    }
    all.sort_by_cached_key(is_well);
    let last = total.div_ceil(size);
    let number = params.get(&key).parse().unwrap_or(1).clamp(1, last);
    let items: Vec<_> = all.into_iter().skip((number - 1) * size).take(size).collect();
    let first = (number - 1) * size + 1;
    let links = html! {
        nav .pages aria-label={ "Pages of " (noun) } {
            span { (first) " to " (first + items.len() - 1) " of " (total) " " (noun) ", those with a problem first" }
            @if number > 1 { a href=(params.link_with(&key, &(number - 1).to_string())) { "Previous " (noun) } }
            @if number < last { a href=(params.link_with(&key, &(number + 1).to_string())) { "Next " (noun) } }
        }
    };
    Paged { items, links }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn problems_come_first_and_a_number_out_of_range_gives_the_nearest_page() {
        let items = |size, query| page(vec![1, 2, 3, 4, 5], size, "rows", &Params::parse(query), |it| *it != 4).items;
        assert_eq!(items(5, ""), [1, 2, 3, 4, 5]);
        assert_eq!([items(2, ""), items(2, "rows-page=0"), items(2, "rows-page=x")], [[4, 1]; 3]);
        assert_eq!(items(2, "rows-page=9"), [5]);
    }
}
