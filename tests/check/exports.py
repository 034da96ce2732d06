"""Made-up files in the shapes of real exports, from memory of their columns.

Each holds the same three events: purchases of 12.50 and 3.10, and between them a refund of 900.
They are at 18:30 on 13, 14 and 15 July 2025, or on those days where the shape has no clock.
"""

from dataclasses import dataclass, field


@dataclass
class Export:
    header: str
    rows: list[str]
    clock_utc: str = "00:00"
    answers: dict[str, object] = field(default_factory=dict)
    """The settings that only the user can give. `check` must ask for each."""
    currency: str | None = None
    cards: int = 0

    def text(self):
        days = zip((13, 14, 15), self.rows, strict=True)
        return "\n".join([self.header, *(row.replace("DD", str(day)) for day, row in days)])


def alike(row, *varying):
    return [row.format(*parts.split("|")) for parts in varying]


EXPORTS = {
    "issuer with signed amounts": Export(
        "Transaction Date,Post Date,Description,Category,Type,Amount,Memo",
        alike(
            "07/DD/2025,07/20/2025,SHOP,Food,{},{},", "Sale|-12.50", "Return|900.00", "Sale|-3.10"
        ),
    ),
    "issuer with two columns": Export(
        "Transaction Date,Posted Date,Card No.,Description,Category,Debit,Credit",
        alike("2025-07-DD,2025-07-20,4178,SHOP,Food,{},{}", "12.50|", "|900.00", "3.10|"),
        cards=1,
    ),
    "bank with zeros in the other column": Export(
        "Transaction Date,Transaction Type,Account Number,Credit Amount,Debit Amount,Balance",
        alike("DD/07/2025,DEB,10203040,{},{},1500.25", "0.00|12.50", "900.00|0.00", "0.00|3.10"),
        cards=1,
    ),
    "building society": Export(
        "Date,Transaction type,Description,Paid out,Paid in,Balance",
        alike("DD Jul 2025,Visa,SHOP,{},{},£1500.25", "£12.50|", "|£900.00", "£3.10|"),
    ),
    "bank with negative withdrawals": Export(
        "Posting Date,Details,Withdrawals,Deposits",
        alike("7/DD/25,SHOP,{},{}", "-12.50|", "|900.00", "-3.10|"),
    ),
    "dutch bank": Export(
        "Datum;Naam / Omschrijving;Code;Af Bij;Bedrag (EUR)",
        alike("202507DD;SHOP;BA;{};{}", "Af|12,50", "Bij|900,00", "Af|3,10"),
    ),
    "german bank": Export(
        "Auftragskonto;Buchungstag;Valutadatum;Buchungstext;Betrag;Waehrung",
        alike("DE01;DD.07.25;20.07.25;KARTE;{};EUR", "-12,50", "900,00", "-3,10"),
        currency="EUR",
    ),
    "budgeting app": Export(
        "Date,Description,Amount,Transaction Type,Card Type",
        alike("7/DD/2025,Shop,{},{},credit", "12.50|debit", "900.00|credit", "3.10|debit"),
    ),
    "app bank": Export(
        "Type,Started Date,Completed Date,Description,Amount,Fee,Currency,State,Balance",
        alike(
            "{},2025-07-DD 18:30:00,2025-07-20 01:00:00,Shop,{},0.00,EUR,COMPLETED,99.10",
            *("CARD_PAYMENT|-12.50", "CARD_REFUND|900.00", "CARD_PAYMENT|-3.10"),
        ),
        "18:30",
        currency="EUR",
    ),
    "paypal with a zone's name": Export(
        "Date,Time,Time Zone,Currency,Gross,Fee,Net,Shipping and Handling Amount,Insurance Amount",
        alike(
            "7/DD/2025,18:30:00,Europe/Paris,USD,{},-1.00,9.99,{},0",
            "12.50|0",
            "-900.00|0",
            "3.10|1.50",
        ),
        "16:30",
        currency="USD",
    ),
    "paypal with a zone's letters": Export(
        "Date,Time,TimeZone,Type,Status,Currency,Gross,Fee,Net,Sales Tax,Balance Impact",
        alike(
            "DD/07/2025,18:30:00,BST,{},Completed,GBP,{},-0.30,9.99,0.00,{}",
            *("Website Payment|12.50|Credit", "Payment Refund|-900.00|Debit"),
            "Website Payment|3.10|Credit",
        ),
        "17:30",
        {"time_zone": "Europe/London"},
        "GBP",
    ),
    "stripe": Export(
        "id,Type,Created date (UTC),Amount,Amount Refunded,Currency,Converted Amount,"
        "Converted Currency,Fee,Card ID,Card Funding",
        alike(
            "ch_DD,{},2025-07-DD 18:30:00,{},0.00,eur,14.00,usd,0.70,card_1,credit",
            *("charge|12.50", "refund|-900.00", "charge|3.10"),
        ),
        "18:30",
        currency="EUR",
        cards=1,
    ),
    "square": Export(
        "Date,Time,Time Zone,Gross Sales,Discounts,Net Sales,Tax,Tip,Total Collected,Card,Cash,"
        "Fees,Net Total,Transaction ID,PAN Suffix,Event Type",
        alike(
            "2025-07-DD,18:30:00,Eastern Time (US & Canada),$2.00,$0.00,$2.00,$0.10,$1.00,{0},{0},"
            "$0.00,-$0.40,$2.70,TDD,4178,{1}",
            *("$12.50|Payment", "-$900.00|Refund", "$3.10|Payment"),
        ),
        "22:30",
        {"time_zone": "America/New_York"},
    ),
    "adyen's settlement": Export(
        "Merchant Account,Psp Reference,Creation Date,TimeZone,Type,Gross Currency,"
        "Gross Debit (GC),Gross Credit (GC),Net Currency,Net Debit (NC),Net Credit (NC)",
        alike(
            "Shop,RDD,2025-07-DD 18:30:00,CEST,{0},EUR,{1},{2},USD,{1},{2}",
            *("Settled||12.50", "Refunded|900.00|", "Settled||3.10"),
        ),
        "16:30",
        {"time_zone": "Europe/Amsterdam"}
        | {"amount": "Gross Credit (GC)", "refund_amount": "Gross Debit (GC)"},
        "EUR",
    ),
    "purchase cards": Export(
        "Card Number,Posting Date,Transaction Date,Supplier,Original Currency,Original Amount,"
        "Billing Currency,Billing Gross Amt,DB/CR Indicator",
        alike(
            "XXXX4178,20-JUL-25,DD-JUL-25,SHOP,JPY,2000,GBP,{},{}", "12.50|D", "900.00|C", "3.10|D"
        ),
        currency="GBP",
        cards=1,
    ),
    "split dates": Export(
        "User,Card,Year,Month,Day,Time,Amount,Use Chip,Merchant Name,MCC,Errors?,Is Fraud?",
        alike(
            "{},0,2025,7,DD,18:30,{},Swipe Transaction,35272132,5300,,No",
            *("0|$12.50", "1|$-900.00", "2|$3.10"),
        ),
        "18:30",
        cards=3,
    ),
    "switch log": Export(
        "TXN_DATE,TXN_TIME,CARD_TOKEN,AMOUNT_CENTS,POS_ENTRY_MODE",
        alike("202507DD,183000,t1,{},{}", "1250|051", "-90000|812", "310|071"),
        "18:30",
        {"values": {"channel": {"812": "online"}}},
        cards=1,
    ),
    "names in another script": Export(
        "Дата;Сумма;Описание",
        alike("DD.07.2025;{};Магазин", "-12,50", "900,00", "-3,10"),
    ),
    "year first": Export(
        "Date,Payee,Amount",
        alike("25/07/DD,Shop,{}", "12.50", "-900.00", "3.10"),
        answers={"time_format": "%y/%m/%d"},
    ),
}
